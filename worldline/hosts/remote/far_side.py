"""The far side of a remote host: it gives a real host each input, and replies with its effects."""

from __future__ import annotations

from collections.abc import Callable

from worldline.hosts.recorder import Recorder
from worldline.hosts.remote.messages import FINDING, REFUSAL, RUNAWAY, UNSUPPORTED, Reply, Request
from worldline.kernel.host import Host, Runaway, as_raised
from worldline.model.actions import HALTING
from worldline.model.effects import Effect, Output, Question
from worldline.model.errors import InputError, Unsupported
from worldline.model.inputs import Start


class FarSide:
    def __init__(self, name: str, host: Host, ask: Callable[[Reply], int] | None = None) -> None:
        """With `ask`, it waits for the kernel's answer wherever that may not be 0."""
        self.name, self.host, self._ask = name, host, ask
        self._recorder, self._may_halt = Recorder(), False

    def reply_to(self, request: Request) -> Reply:
        self._recorder = Recorder(request.answers)
        if isinstance(request.given, Start):
            self._may_halt = not HALTING.isdisjoint(request.given.points)
        problem: tuple[object, ...] = ()
        try:
            self.host.handle(request.given, self._emit)
        except Unsupported as error:
            problem = (UNSUPPORTED, str(error), error.what, self.name)
        except (InputError, Runaway) as error:
            problem = (REFUSAL if isinstance(error, InputError) else RUNAWAY, str(error))
        except BaseException as error:
            problem = (FINDING, *as_raised(self.name, error))
        return Reply(self._recorder.effects, False, problem, self.host.take_output(bool(problem)))

    def _emit(self, effect: Effect) -> int:
        answer = self._recorder.emit(effect)
        is_asked = isinstance(effect, Question) or (self._may_halt and isinstance(effect, Output))
        if self._ask is None or not is_asked:
            return answer
        effects, self._recorder.effects = self._recorder.effects, []
        return self._ask(Reply(effects, is_waiting=True))
