"""Choose which requests of a recording to send together, and from what state."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

from worldline.model.errors import InputError
from worldline.recordings.given_values import cookies_set_by, given_values
from worldline.recordings.messages import Exchange
from worldline.recordings.recording import Recording
from worldline.recordings.session import Session

MAX_WRITES = 40  # They make 820 pairs.


class Pair(NamedTuple):
    first: int  # Requests count from 1.
    second: int
    after: int  # How many are sent before the two.


def pairs_of(recording: Recording) -> list[Pair]:
    """Each write with a copy of itself, and then each with every other."""
    exchanges, numbers = recording.exchanges, dict[object, int]()
    for number, (_, request, response, _) in enumerate(exchanges, 1):
        if request.is_write and (response is None or response.status < 400):
            numbers.setdefault(request._replace(headers=()), number)
    if not (writes := [*numbers.values()]):
        raise InputError(
            f"{recording.name} has no request to {recording.host} that writes. Add a POST, a PUT, "
            "a PATCH or a DELETE."
        )
    if len(writes) > MAX_WRITES:
        raise InputError(f"{recording.name} has over {MAX_WRITES} writes. Split it by feature.")
    pairs = [Pair(number, number, number - 1) for number in writes]
    for first, second in combinations(writes, 2):
        between = exchanges[first - 1 : second - 1]
        is_next = sum(each.request.is_write for each in between) == 1
        is_free = is_next and not _needs(exchanges[second - 1], between)
        pairs.append(Pair(first, second, first - 1 if is_free else second - 1))
    return pairs


def _needs(exchange: Exchange, earlier: Sequence[Exchange]) -> bool:
    """Whether a request sends back anything that one of these was given."""
    session, sent = Session(), repr(exchange.request)
    for each in earlier:
        if any(name in sent for name, _ in each.variables or ()):
            return True
        if each.response is not None:
            if any(cookies_set_by(each.response)):
                return True
            given = given_values(each.response)
            session.take(each, given, dict.fromkeys(given, "0"))
    return exchange.variables is None and session.prepare(exchange) != Session().prepare(exchange)
