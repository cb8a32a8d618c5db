"""Summarize a traced world as plain data: its handler calls, and its unused sites."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from worldline.api.context import CLOCK, RECEIPTS
from worldline.api.servers import Server
from worldline.api.trace import EVERYTHING
from worldline.memory.fingerprint import WHOLE
from worldline.model import events
from worldline.model.segments import frame_of
from worldline.model.targets import OutputTarget, Target, target_from
from worldline.model.values import field_names, subject_of, token
from worldline.run.run import Run
from worldline.search.guided.paths import Path, path_of, stable_hash
from worldline.search.observer import Observer, SeenSite, Step
from worldline.search.space import Space
from worldline.search.tasks import pack_amounts

ANY_RECEIPT = "any receipt"
_WORDS = re.compile(r"'[^']*'|\d+")


class Call(NamedTuple):
    """One call of a handler. It is known by `first`, its position in the log."""

    first: int
    parent: int  # The call that sent its message or set its timer, or -1.
    role: str
    tick: int
    kind: str
    peer: str | None
    schema: str | None
    subject: Any  # Its body's subject, or the field that stands in for one.
    content: int  # A hash of its body, or of its timer's name.
    path: int
    reads_clock: bool
    recalls: tuple[str, ...]  # The schemas that it looked for among its role's receipts.
    changed: tuple[str, ...]
    keyed: tuple[str, ...]  # The changed attributes that mention its subject.
    forgot: tuple[str, ...]  # The words that the changed attributes no longer hold.
    outputs: tuple[tuple[Any, ...], ...]  # Each is a kind, a name, and a tick or a hash.


class OpenSite(NamedTuple):
    """A site that had no intervention."""

    target: Target
    tick: int
    call: int  # The call that the site falls in, or that its message caused, or -1.
    faults: tuple[int, ...]
    amounts: Any  # For each of `faults`.
    fit: float  # For an output, how much of its handler's work is left undone.


class Profile(NamedTuple):
    since: int  # Before this tick, the world and its profile are the same as its parent's.
    calls: tuple[Call, ...]
    sites: tuple[OpenSite, ...]
    paths: tuple[Path, ...]
    judged: tuple[str, ...]  # The schemas of the decisions that invariants read.
    inspected: tuple[tuple[str, str], ...]  # The roles and attributes that they read.
    usage: tuple[Any, ...]  # Sent as text, since a mask may be too wide for msgpack.
    ranges: tuple[Any, ...]  # For each intervention, all its amounts.


def read_profile(run: Run, observer: Observer, since: int) -> Profile:
    space, applied = observer.space, run.struck
    paths: dict[int, Path] = {}
    calls = tuple([_call(run, observer, step, paths) for step in observer.steps])
    last = calls[-1].tick if calls else -1
    sites = tuple(
        [_open_site(run, observer, s) for s in observer.sites if s.weight and s.site.tick <= last]
    )
    return Profile(
        since,
        calls,
        sites,
        tuple(paths.values()),
        *_read_by_invariants(run, space),
        tuple(map(str, space.usage(applied))),
        tuple(pack_amounts(space.amounts(intervention, site)) for intervention, site in applied),
    )


def _read_by_invariants(
    run: Run, space: Space
) -> tuple[tuple[str, ...], tuple[tuple[str, str], ...]]:
    """List the decisions and state that invariants read. If that is unknown, assume all."""
    focus = run.trace.focus
    vague = not focus or EVERYTHING in run.reads
    schemas = {name for kind, name in focus if kind == "decide"}
    judged = {
        cls.__name__
        for cls in {type(run.log[index].body) for index in run.decided}
        if vague or None in schemas or any(base.__name__ in schemas for base in cls.__mro__)
    }
    inspected = []
    for role, host in run.hosts.items():
        if ("state", role) in focus or not (focus or judged):
            own = (*getattr(getattr(host, "role", None), "__dict__", ()), "disk")
            checked = [name for name in own if name in space.checked_attributes]
            inspected += [(role, name) for name in checked or [WHOLE]]
        if ("receipts", role) in focus:
            inspected.append((role, ANY_RECEIPT))
    return tuple(sorted(judged)), tuple(inspected)


def _subject_or_stand_in(body: Any) -> Any:
    """Return a body's subject, or else its first field, which most often says what it is about."""
    if (frame := frame_of(body)) is not None:
        return frame.subject
    subject = subject_of(body)
    if subject is None and not hasattr(body, "subject"):
        for name in field_names(type(body))[:1]:
            if type(value := getattr(body, name)) in (str, int):
                return token(value)
    return subject


def _call(run: Run, observer: Observer, step: Step, paths: dict[int, Path]) -> Call:
    log = run.log
    kind, tick, role, peer, body, cause, detail = log[step.first]
    received = kind == "receive"
    frame = frame_of(body)
    schema = (frame.schema if frame else type(body).__name__) if received else None
    subject = _subject_or_stand_in(body) if received else None
    content = stable_hash(observer.text(body) if received else detail)
    outputs, kinds = [], {(kind, schema or "")}
    for what, _, _, _, sent, _, more in log[step.first + 1 : step.end]:
        if what == "send" or what == "decide":
            name = type(sent).__name__
            outputs.append(
                (what, name, stable_hash(observer.text(sent)) if what == "decide" else 0)
            )
            kinds.add((what, name))
            if subject is None and not received:
                subject = _subject_or_stand_in(sent)
        elif what == "set" or what == "cancel":
            outputs.append((what, more.name, min(more.due, 1 << 60)))
            kinds.add((what, ""))
        elif what == "disk":
            outputs.append((what, "", 0))
    path = path_of(frozenset(step.lines), frozenset(kinds))
    paths[path.name] = path
    changed, keyed, forgot = tuple(sorted(step.changed)), [], []
    recalls = (ANY_RECEIPT,) if step.reads & RECEIPTS else step.recalls
    if isinstance(run.plan.roles[role], Server):  # A server's state is its tables or keys.
        changed, recalls = (frame.writes, frame.reads + frame.writes) if frame else ((), ())
        subject, content = None, stable_hash(f"{peer} {subject_of(body)}")
    elif WHOLE in changed:  # Its state could not be read, but its lines hint at what changed.
        changed = (WHOLE, *sorted({*path.stores, *path.loads}))
    elif step.before is not None and step.after is not None:
        for name in changed:
            before, after = step.before.get(name, ""), step.after.get(name, "")
            if after[:1] in ("[", "{", "<", "("):
                if subject is not None and (repr(subject) in after or repr(subject) in before):
                    keyed.append(name)
                if len(before) < 2_000:
                    forgot += [word for word in _WORDS.findall(before) if word not in after][:8]
    parent = log[cause].cause if cause >= 0 and log[cause].kind in ("send", "set") else -1
    return Call(
        step.first, parent, role, tick, kind, peer, schema, subject, content, path.name,
        bool(step.reads & CLOCK) or WHOLE in changed,
        recalls, changed, tuple(keyed), tuple(forgot), tuple(outputs),
    )  # fmt: skip


def _open_site(run: Run, observer: Observer, seen: SeenSite) -> OpenSite:
    site, step, fit = seen.site, seen.step, seen.weight
    if type(site.target) is OutputTarget and step is not None:
        rest = {record.kind for record in run.log[seen.position : step.end]} & events.OUTPUTS
        fit = 1.2 if rest - {site.target.output} else 0.9 if rest else 0.5
    amounts = tuple([pack_amounts(run.plan.faults[i].amounts(site.body)) for i in seen.faults])
    return OpenSite(
        site.target, site.tick, step.first if step else -1, tuple(seen.faults), amounts, fit
    )


def whole_profile(packed: Any, parent: Profile | None) -> Profile:
    """Unpack a worker's profile, and add the part that it shares with its parent."""
    profile = Profile(*packed)
    plain_sites: Any = profile.sites
    calls = tuple(map(Call._make, profile.calls))
    sites = tuple([OpenSite._make((target_from(target), *rest)) for target, *rest in plain_sites])
    paths = tuple(map(Path._make, profile.paths))
    if parent is not None and profile.since > 0:
        calls = (*(call for call in parent.calls if call.tick < profile.since), *calls)
        sites = (*(site for site in parent.sites if site.tick < profile.since), *sites)
        paths = tuple({path.name: path for path in (*parent.paths, *paths)}.values())
    return profile._replace(
        calls=calls, sites=sites, paths=paths, usage=tuple(map(int, profile.usage))
    )
