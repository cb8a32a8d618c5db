"""What a search met and did not vary. A world notes pairs of one of these names and a role."""

from __future__ import annotations

import json
from collections.abc import Iterable

TIE = "tie"
FEED_TIE = "feed tie"
DECISION_TIE = "decision tie"
DRAW = "draw"
GLOBAL_DRAW = "global draw"
DRAWS = (DRAW, GLOBAL_DRAW)
SHARED = "shared"
SWITCH = "switch"
LONG_THREADS = "long threads"
WHOLE_IMPORT = "whole import"
POWER_CUT = "power cut"
UNSEEN_WRITE = "unseen write"
SHARED_FILES = "shared files"
TOUCHES = "touches"
HANDLER = "handler"
OFFSETS = "offsets"
SQLITE_COMMIT = "sqlite commit"
OBJECT_ORDER = "object order"
MANY_ORDERS = "many orders"
RARELY_SHARED = "rarely shared"
OVERLAP = "overlap"
LATE_RETRANSMISSION = "late retransmission"
TIME_WAIT = "time wait"
NO_PROXY = "no proxy"
# `wl.atomic` notes these with the name of a table, a column or a key, in place of a role.
LEFT_OUT, RENAMED, EXPIRING, IGNORED = "left out", "renamed", "expiring", "ignored"
ONLY_ANSWERS = "only answers"
MISSING_HOST = "missing host "  # The host's name follows.
OWN_FILES = "own files"  # It assumes nothing, and only shows that the process wrote something.

_SENTENCES = {
    TIE: "A tie within a tick: inputs that fell due together at {} were handled in one order only.",
    FEED_TIE: (
        "A tie within a tick: messages sent together over ordered links to {} were put in one"
        " order only."
    ),
    DECISION_TIE: (
        "A tie within a tick: decisions that {} made on the same tick came in one order only."
    ),
    DRAW: "A draw from ctx.random: {} drew from one seed only.",
    GLOBAL_DRAW: "A draw from random or os.urandom: {} drew from one seed only.",
    SWITCH: (
        "A switch between threads: those of {} changed over only where one blocked, ended or was"
        " preempted."
    ),
    WHOLE_IMPORT: "An import: {} ran one of your modules as one step, beside another thread.",
    LONG_THREADS: (
        "Threads that run long: late in their life, those of {} were preempted only at a lock, a"
        " queue, a socket or a database call."
    ),
    POWER_CUT: (
        "A power cut: {} had many unsynced changes or sectors, and only some of their combinations"
        " were tried."
    ),
    SQLITE_COMMIT: (
        "A power cut just after a commit: SQLite had not synced the removal of its journal in {}."
        ' Only Crash(how="power") brings it back.'
    ),
    OBJECT_ORDER: "A set of objects: those of {} that hash by identity came in one order only.",
    MANY_ORDERS: (
        "A tie within a tick: {} and others made many decisions together, and only some of their"
        " orders were tried."
    ),
    RARELY_SHARED: (
        "A shared object: {} can reach one that changes only after a fault, and no fault was tried"
        " between its uses."
    ),
    OFFSETS: "A write from {} was reset or split at some of its offsets only.",
    LATE_RETRANSMISSION: (
        "What an outage lost between {} arrived as it ended, since TCP's retransmission would"
        " come after the stop. Stop the world later to try that too."
    ),
    TIME_WAIT: (
        "After a restart, {} listened without SO_REUSEADDR. Linux refuses that for a minute if the"
        " port had connections."
    ),
    NO_PROXY: "HttpError was not tried on what {} sent over TLS or HTTP/2.",
    UNSEEN_WRITE: "A file that {} changed from C or through mmap was taken to be durable at once.",
    SHARED_FILES: "What {} wrote in a folder of the scenario's was taken to be durable at once.",
    HANDLER: (
        "A signal handler: that of {} ran only at a wait, an output, or a call on a file or a"
        " socket, and not between any two lines."
    ),
    TOUCHES: (
        "A fault inside a step: {} read its clock or used shared objects very often on"
        " one tick, and only the first times were tried."
    ),
    OVERLAP: (
        "Statements that reached {} on one tick overlapped only under Race, and only where one"
        " waited or wrote to disk."
    ),
    SHARED: "A shared object: {} can reach the same memory, and no fault strikes that.",
    LEFT_OUT: "wl.atomic leaves out what changes with chance or time alone: {}.",
    RENAMED: "wl.atomic compares these only up to renaming: {}.",
    EXPIRING: "wl.atomic lets these keys be missing, since they expire: {}.",
    IGNORED: "wl.atomic ignores {}.",
    ONLY_ANSWERS: "wl.atomic found nothing stored, so it compares only the answers to {}.",
}
# Each of these leaves out some sites of these kinds of fault. Where one of the kinds
# is declared, a pass is only a sample.
GAPS = {
    LONG_THREADS: ("preempt",),
    WHOLE_IMPORT: ("preempt",),
    POWER_CUT: ("crash",),
    UNSEEN_WRITE: ("crash",),
    SHARED_FILES: ("crash",),
    SQLITE_COMMIT: ("crash",),
    OFFSETS: ("reset", "split"),
    LATE_RETRANSMISSION: ("partition", "crash"),
    TIME_WAIT: ("crash", "terminate"),
    NO_PROXY: ("httperror",),
    TOUCHES: ("crash", "pause", "terminate", "clockstep"),
    HANDLER: ("terminate",),
    MANY_ORDERS: ("race",),
    RARELY_SHARED: ("crash", "pause", "race", "terminate"),
    OVERLAP: ("race", "preempt"),
}
_MAX_ROLES_NAMED = 12
_NAMED_IN_FULL = (LEFT_OUT, RENAMED, EXPIRING, IGNORED)


def sentences(unvaried: Iterable[tuple[str, str]]) -> list[str]:
    pairs = sorted(unvaried)
    found = []
    for what, sentence in _SENTENCES.items():
        if roles := [role for name, role in pairs if name == what]:
            most = len(roles) if what in _NAMED_IN_FULL else _MAX_ROLES_NAMED
            named = ", ".join(roles[:most])
            if len(roles) > most:
                named += f" and {len(roles) - most} more"
            found.append(sentence.format(named))
    return found + missing_hosts(pairs)


def missing_hosts(unvaried: Iterable[tuple[str, str]]) -> list[str]:
    """Name each host outside the world that a role looked for, with the line that adds it."""
    noted = sorted(pair for pair in unvaried if pair[0].startswith(MISSING_HOST))
    roles = {what.removeprefix(MISSING_HOST): role for what, role in noted[:_MAX_ROLES_NAMED]}
    return [
        f"{role} looked for the host {json.dumps(host)}, which is not in the world. To answer "
        f"for it, add: world.stand_in({json.dumps(host)})"
        for host, role in roles.items()
    ]
