"""Collecting a host's effects, for a kernel to carry out afterwards."""

from __future__ import annotations

from collections.abc import Iterable

from worldline.kernel.effects import MAX_EVENTS_IN_STEP
from worldline.kernel.host import Runaway
from worldline.model.effects import Effect, Note, Send
from worldline.model.values import check_body

Answers = tuple[tuple[int, int], ...]  # Those that are not 0, each after its effect's position.


class Recorder:
    def __init__(self, answers: Iterable[tuple[int, int]] = ()) -> None:
        self.effects: list[Effect] = []
        self._answers = dict(answers)
        self._noted: set[str] = set()

    def emit(self, effect: Effect) -> int:
        if type(effect) is Send:
            check_body(effect.body)  # Here, so that the error has the user's line.
        elif type(effect) is Note:
            if effect.what in self._noted:
                return 0
            self._noted.add(effect.what)
        self.effects.append(effect)
        if len(self.effects) > MAX_EVENTS_IN_STEP:
            raise Runaway(f"one handler made more than {MAX_EVENTS_IN_STEP:,} events")
        return self._answers.get(len(self.effects) - 1, 0)
