"""Run a host in a child process. Commands, servers and attestation's workers all use this."""

from __future__ import annotations

from abc import abstractmethod

from worldline.hosts.remote.messages import FINDING, REFUSAL, UNSUPPORTED, Reply, Request
from worldline.kernel.host import Finding, Host, Runaway
from worldline.model.effects import HALT, Emit
from worldline.model.errors import InputError, Unsupported
from worldline.model.inputs import Input

_ERRORS = {FINDING: Finding, REFUSAL: InputError, UNSUPPORTED: Unsupported}


class RemoteHost(Host):
    """The far side either waits at each question, or runs on as if it had the usual answer.

    To run on saves a round trip. If the answer is another, it is run again up to that input.
    """

    is_process = True

    def __init__(self, name: str) -> None:
        self.name = name
        self._output: list[tuple[int, str]] = []

    @abstractmethod
    def ask(self, request: Request) -> Reply:
        """Give the far side one input."""

    def answer(self, answer: int) -> Reply:
        """Let a far side that waits go on."""
        raise NotImplementedError

    def can_stop(self) -> bool:
        """Whether to run it again so that it stops at a HALT. If not, its effects are deferred."""
        return False

    def handle(self, given: Input, emit: Emit) -> None:
        request = Request(given)
        reply, done = self.ask(request), 0
        while done < len(reply.effects):
            answer, done = emit(reply.effects[done]), done + 1
            if reply.is_waiting and done == len(reply.effects):
                reply, done = self.answer(answer), 0
            elif answer and (answer != HALT or self.can_stop()):
                request = Request(given, (*request.answers, (done - 1, answer)))
                reply = self.ask_again(request)
        self._output += reply.output
        if reply.problem:
            kind, *details = reply.problem
            raise _ERRORS.get(kind, Runaway)(*details)

    @abstractmethod
    def ask_again(self, request: Request) -> Reply:
        """Take back the last input, and give it with other answers."""

    def output(self) -> list[tuple[int, str]]:
        return self._output

    def suspend(self) -> bool:
        self.release()
        return True
