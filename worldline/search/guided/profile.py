"""A traced world as plain data: its steps, and where faults could have struck."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from worldline.api.servers import Server
from worldline.api.trace import EVERYTHING
from worldline.kernel.context import CLOCK, RECEIPTS
from worldline.kernel.frames import frame_of
from worldline.memory.fingerprint import WHOLE
from worldline.model import events
from worldline.model.targets import OutputTarget, Target, target_from
from worldline.model.values import field_names, subject_of, token
from worldline.run.run import Run
from worldline.search.guided.paths import Path, path_of, stable_hash
from worldline.search.observer import Observer, Seen, Step
from worldline.search.space import Space
from worldline.search.tasks import pack_amounts

ANY_RECEIPT = "any receipt"
_WORDS = re.compile(r"'[^']*'|\d+")


class Act(NamedTuple):
    """One call of a handler. It is known by `first`, its position in the log."""

    first: int
    parent: int  # The act that sent its message or set its timer, or -1.
    role: str
    tick: int
    kind: str
    peer: str | None
    schema: str | None
    subject: Any  # Or what stands in for one.
    content: int  # A hash of its body, or of its timer's name.
    path: int
    reads_clock: bool
    recalls: tuple[str, ...]  # The schemas that it looked for among its role's receipts.
    changed: tuple[str, ...]
    keyed: tuple[str, ...]  # The changed attributes that mention its subject.
    forgot: tuple[str, ...]  # The words that the changed attributes no longer hold.
    outputs: tuple[tuple[Any, ...], ...]  # Each is a kind, a name, and a tick or a hash.


class Spot(NamedTuple):
    """A site that no intervention struck."""

    target: Target
    tick: int
    act: int  # The one that it falls in, or that its message caused, or -1.
    faults: tuple[int, ...]
    amounts: Any  # For each of `faults`.
    fit: float  # For an output, how much of its handler's work is left undone.


class Profile(NamedTuple):
    since: int  # Before this tick the world is its parent, and so is its profile.
    acts: tuple[Act, ...]
    spots: tuple[Spot, ...]
    paths: tuple[Path, ...]
    judged: tuple[str, ...]  # The schemas of the decisions that invariants read.
    inspected: tuple[tuple[str, str], ...]  # The roles and attributes that they read.
    usage: tuple[Any, ...]  # As text on its way, since a mask may be too wide to pack.
    ranges: tuple[Any, ...]  # For each intervention, all its amounts.


def read_profile(run: Run, observer: Observer, since: int) -> Profile:
    space, applied = observer.space, run.struck
    paths: dict[int, Path] = {}
    acts = tuple([_act(run, observer, step, paths) for step in observer.steps])
    last = acts[-1].tick if acts else -1
    spots = tuple([_spot(run, observer, seen) for seen in observer.sites if seen.site.tick <= last])
    return Profile(
        since,
        acts,
        spots,
        tuple(paths.values()),
        *_focus(run, space),
        tuple(map(str, space.usage(applied))),
        tuple(pack_amounts(space.amounts(hit, site)) for hit, site in applied),
    )


def _focus(run: Run, space: Space) -> tuple[tuple[str, ...], tuple[tuple[str, str], ...]]:
    """What the invariants read. If they do not say, it may be anything."""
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
            inspected += [(role, name) for name in [n for n in own if n in space.named] or [WHOLE]]
        if ("receipts", role) in focus:
            inspected.append((role, ANY_RECEIPT))
    return tuple(sorted(judged)), tuple(inspected)


def _topic(body: Any) -> Any:
    """A body with no subject most often starts with what it is about."""
    if (frame := frame_of(body)) is not None:
        return frame.subject
    subject = subject_of(body)
    if subject is None and not hasattr(body, "subject"):
        for name in field_names(type(body))[:1]:
            if type(value := getattr(body, name)) in (str, int):
                return token(value)
    return subject


def _act(run: Run, observer: Observer, step: Step, paths: dict[int, Path]) -> Act:
    log = run.log
    kind, tick, role, peer, body, cause, detail = log[step.first]
    received = kind == "receive"
    frame = frame_of(body)
    schema = (frame.schema if frame else type(body).__name__) if received else None
    subject = _topic(body) if received else None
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
                subject = _topic(sent)
        elif what == "set" or what == "cancel":
            outputs.append((what, more.name, min(more.due, 1 << 60)))
            kinds.add((what, ""))
        elif what == "disk":
            outputs.append((what, "", 0))
    path = path_of(frozenset(step.lines), frozenset(kinds))
    paths[path.name] = path
    changed, keyed, forgot = tuple(sorted(step.changed)), [], []
    recalls = (ANY_RECEIPT,) if step.reads & RECEIPTS else step.recalls
    if isinstance(run.plan.roles[role], Server):  # Its state is its tables or its keys.
        changed, recalls = (frame.writes, frame.reads + frame.writes) if frame else ((), ())
        subject, content = None, stable_hash(f"{peer} {subject_of(body)}")
    elif WHOLE in changed:  # Its lines still hint at what it changed.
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
    return Act(
        step.first, parent, role, tick, kind, peer, schema, subject, content, path.name,
        bool(step.reads & CLOCK) or WHOLE in changed,
        recalls, changed, tuple(keyed), tuple(forgot), tuple(outputs),
    )  # fmt: skip


def _spot(run: Run, observer: Observer, seen: Seen) -> Spot:
    site, step, fit = seen.site, seen.step, 1.0
    if type(site.target) is OutputTarget and step is not None:
        rest = {record.kind for record in run.log[seen.position : step.end]} & events.OUTPUTS
        fit = 1.2 if rest - {site.target.output} else 0.9 if rest else 0.5
    amounts = tuple([pack_amounts(run.plan.faults[i].amounts(site.body)) for i in seen.faults])
    return Spot(
        site.target, site.tick, step.first if step else -1, tuple(seen.faults), amounts, fit
    )


def whole_profile(packed: Any, parent: Profile | None) -> Profile:
    """A worker's profile, whole: with the part that it shares with its parent."""
    profile = Profile(*packed)
    spots: Any = profile.spots
    acts, spots = (
        tuple(map(Act._make, profile.acts)),
        tuple([Spot._make((target_from(t), *rest)) for t, *rest in spots]),
    )
    paths = tuple(map(Path._make, profile.paths))
    if parent is not None and profile.since > 0:
        acts = (*(act for act in parent.acts if act.tick < profile.since), *acts)
        spots = (*(spot for spot in parent.spots if spot.tick < profile.since), *spots)
        paths = tuple({path.name: path for path in (*parent.paths, *paths)}.values())
    return profile._replace(
        acts=acts, spots=spots, paths=paths, usage=tuple(map(int, profile.usage))
    )
