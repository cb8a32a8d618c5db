"""What a search met and did not vary. A world notes pairs of one of these names and a role."""

from __future__ import annotations

from collections.abc import Iterable

TIE = "tie"
FEED_TIE = "feed tie"
DECISION_TIE = "decision tie"
DRAW = "draw"
GLOBAL_DRAW = "global draw"
DRAWS = (DRAW, GLOBAL_DRAW)
SHARED = "shared"
SWITCH = "switch"
WRITES = "writes"
POWER_CUT = "power cut"
UNSEEN_WRITE = "unseen write"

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
    WRITES: 'A message that {} sent in several writes was struck as one, except under on=["Data"].',
    POWER_CUT: (
        "A power cut: {} had many unsynced changes, and only some of their combinations were tried."
    ),
    UNSEEN_WRITE: "A file that {} changed from C or through mmap was taken to be durable at once.",
    SHARED: "A shared object: {} can reach the same memory, and no fault strikes that.",
}
_MAX_ROLES_NAMED = 12


def sentences(unvaried: Iterable[tuple[str, str]]) -> list[str]:
    pairs = sorted(unvaried)
    found = []
    for what, sentence in _SENTENCES.items():
        if roles := [role for name, role in pairs if name == what]:
            more = len(roles) - _MAX_ROLES_NAMED
            named = ", ".join(roles[:_MAX_ROLES_NAMED]) + f" and {more} more" * (more > 0)
            found.append(sentence.format(named))
    return found
