"""The reference outcomes of one scenario, and which of them may account for a client's answers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from worldline.check.atomic.answers import Answers
from worldline.check.atomic.incidental import Incidental
from worldline.check.atomic.outcome import Outcome
from worldline.check.atomic.tables import Contents


class Turn(NamedTuple):
    client: str
    writes: int | None = None  # It is stopped once so many are answered. With None, it runs whole.


class Reference(NamedTuple):
    order: tuple[Turn, ...]  # A client that is not in it does not run.
    outcome: Outcome

    def allows(self, client: str, answers: Answers, met_error: bool) -> bool:
        """Whether a client could have had these answers, if it took effect as it did here."""
        own = self.outcome.answers[client]
        if not met_error:
            is_whole = Turn(client) in self.order and not own.failure
            return is_whole and answers.statuses == own.statuses
        for number, request in enumerate(answers.requests):
            if request.has_succeeded and number >= len(own.requests):
                if request.is_write:
                    return False
            elif request.has_succeeded and request.status != own.requests[number].status:
                if request.tries == 1 or not own.requests[number].has_succeeded:
                    return False
        return True


class References(NamedTuple):
    worlds: int = 0  # How many were run.
    problem: str | None = None  # Why no world can be judged.
    idle: Contents = {}  # noqa: RUF012
    each: tuple[Reference, ...] = ()
    incidental: Incidental = Incidental()
    has_all_cuts: bool = True  # Whether each client was also stopped after each of its writes.
    assumptions: frozenset[tuple[str, str]] = frozenset()

    def whole_runs(self, client: str) -> Iterator[Answers]:
        return (each.outcome.answers[client] for each in self.each if Turn(client) in each.order)

    def met_error(self, client: str, answers: Answers) -> bool:
        """If so, the client cannot know whether it took effect."""
        usual = [*self.whole_runs(client)]
        most_tries = max((r.tries for each in usual for r in each.requests), default=1)
        return (
            answers.failure is not None
            or not answers.has_ended
            or answers.errors > max(each.errors for each in usual)
            or any(not r.has_succeeded or r.tries > most_tries for r in answers.requests)
            or (answers.is_empty_handed and not any(each.is_empty_handed for each in usual))
        )

    def why_undecided(self, client: str, answers: Answers) -> str | None:
        """Why an outcome that equals no reference may still be right."""
        if not (answers.has_ended or answers.failure):
            return f"{client} had not finished by the stop. Stop the world later"
        usual = {pair for each in self.whole_runs(client) for pair in enumerate(each.statuses)}
        writes = [(n, request) for n, request in enumerate(answers.requests) if request.is_write]
        for number, request in writes[:-1]:
            if not request.has_succeeded and (number, request.status) not in usual:
                return (
                    f"{client} went on to other writes after {request.subject} failed. Have it "
                    "stop there, or try that again"
                )
        if writes[1:] and not self.has_all_cuts and self.met_error(client, answers):
            return f"{client} stopped among its writes. Give the clients fewer writes each"
        return None
