"""Naming the writes of streams by the messages that they carry.

The log keeps each write as it was. A message is one more address of its first write.
"""

from __future__ import annotations

from typing import Any

from worldline.kernel.state import State
from worldline.model.assumptions import WRITES
from worldline.model.segments import FIRST, SAME_TICK, Data, Encrypted, Frame
from worldline.model.targets import MessageTarget, OutputTarget


def frame_of(body: Any) -> Frame | None:
    return body.frame if isinstance(body, Data | Encrypted) else None


def as_message(target: Any, body: Any) -> Any:
    """The target of a write, as that of the message which it starts. None if it starts none."""
    if (frame := frame_of(body)) is None or frame.part != FIRST:
        return None
    named: MessageTarget | OutputTarget = target
    return named._replace(schema=frame.schema, subject=frame.subject, nth=frame.nth)


class Frames(State):
    __slots__ = ()

    def name_write(self, sender: str, to: str, body: Data | Encrypted) -> None:
        name = body.subject.removesuffix("'")  # Both ends may be in one process.
        key, end = (*sorted((sender, to)), name), (sender, body.subject)
        if (conversation := self.conversations.get(key)) is None:
            from worldline.net.conversation import Conversation

            self.conversations = self.conversations or {}
            conversation = self.conversations[key] = Conversation()
        data = body.payload if type(body) is Data else body.plaintext  # type: ignore[union-attr]
        frame = conversation.read(end, data, self.now) if data else None
        if frame is not None:
            if frame.part == FIRST:
                frame = frame._replace(nth=self.count((sender, to, frame.schema, frame.subject)))
            elif frame.part == SAME_TICK and self.points:
                self.note(WRITES, sender)
            conversation.wrote(end, frame, self.now)
        object.__setattr__(body, "frame", frame)

    def address(self, target: Any, body: Any) -> Any:
        """A write goes by its message's name, unless a schedule has asked for it by its own."""
        if self.conversations and target not in self.armed:
            return as_message(target, body) or target
        return target
