"""A log as steps: each is one input to one role with all that it did, or a fault, or a loss."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from worldline.api.servers import Server
from worldline.api.world import is_process
from worldline.kernel.frames import frame_of
from worldline.model import events
from worldline.model.events import Record
from worldline.model.segments import Accept, Connect, Probe, Segment, Window
from worldline.model.values import subject_of
from worldline.run.run import Run

_OWN_STEP = events.STEPS | {"fault", "lost", "truth", "resume"}


@dataclass(slots=True)
class Step:
    position: int  # Of its first record, in the log.
    record: Record
    cause: Step | None  # The step that sent its message or set its timer.
    outputs: list[int] = field(default_factory=list)
    subject: Any = None
    earlier: Step | None = None  # Its role's last step on that subject, which left what it read.


def is_plumbing(body: Any) -> bool:
    """Whether it only opens a stream, paces it, or goes on with a message."""
    frame = frame_of(body)
    return isinstance(body, Connect | Accept | Probe | Window) or bool(frame and frame.part)


def schema_of(record: Record) -> str:
    frame = frame_of(record.body)
    return record.kind if record.body is None else frame[0] if frame else type(record.body).__name__


class Steps:
    def __init__(self, run: Run) -> None:
        self.run, self.log = run, run.log
        self.processes = {name for name, role in run.plan.roles.items() if is_process(role)}
        self.servers = {name for name, role in run.plan.roles.items() if isinstance(role, Server)}
        self.all: list[Step] = []
        self.of: dict[int, Step] = {}  # For each position in the log.
        for position, record in enumerate(run.log):
            owner = self.of.get(record.cause)
            if record.kind in _OWN_STEP or not self.all:
                self.all.append(owner := Step(position, record, owner))
            elif owner is None:
                owner = self.all[-1]
            if record.kind in events.OUTPUTS or record.kind == "raise":
                owner.outputs.append(position)
            self.of[position] = owner
        last: dict[Any, Step] = {}
        for step in self.all:
            if step.record.kind == "truth":
                step.subject = subject_of(step.record.body)
            elif step.record.kind in events.STEPS:
                role, step.subject = step.record.role, self._subject(step)
                step.earlier = last.get((role, step.subject)) or last.get((role, None))
                if step.outputs or step.record.kind != "timer":
                    last[role, step.subject] = step

    def _subject(self, step: Step) -> Any:
        bodies = (step.record.body, *(self.log[n].body for n in step.outputs))
        subjects = (subject_of(body) for body in bodies if not isinstance(body, Segment))
        return next((subject for subject in subjects if subject is not None), None)

    def is_aside(self, record: Record) -> bool:
        """Plumbing; or what a client and a server say that is no statement, command or answer."""
        is_bare = isinstance(record.body, Segment) and frame_of(record.body) is None
        return is_plumbing(record.body) or (is_bare and bool({*record[2:4]} & self.servers))

    def said(self, step: Step) -> list[int]:
        return [n for n in step.outputs if not self.is_aside(self.log[n])]

    def is_dull(self, step: Step) -> bool:
        """Whether it has nothing to tell, or only what a server's step tells too."""
        kind, _, role, *_ = step.record
        if kind not in ("start", "timer", "truth", "receive") or self.lateness(step) > 0:
            return False
        is_message = kind == "receive" and not self.is_aside(step.record)
        said = [self.log[n] for n in self.said(step)]
        if role in self.processes - self.servers and step.record.peer in (None, *self.servers):
            said = [record for record in said if record.peer not in self.servers]
            return not said
        return not (said or is_message)

    def changes_state(self, step: Step) -> bool:
        """Whether it did something that lasts."""
        frame = frame_of(step.record.body)
        kinds = {self.log[n].kind for n in step.outputs}
        return bool(kinds - {"send"} or (frame and frame.writes and step.record.kind == "receive"))

    def lateness(self, step: Step) -> int:
        kind, tick, role, peer, _, _, sent_at = step.record
        if kind != "receive" or peer is None:
            return 0
        return int(tick - sent_at - self.run.plan.latency.get((peer, role), 1))
