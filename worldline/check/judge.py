"""Calling invariants, and turning whatever they return into a verdict."""

from __future__ import annotations

from typing import Any, NamedTuple

from worldline.api.invariants import Invariant
from worldline.api.trace import Event, Trace
from worldline.model import events
from worldline.model.errors import is_finding, origin, summary, user_traceback
from worldline.model.values import brief, is_body
from worldline.model.verdicts import FAIL, Fail, Pass, Unknown, Verdict

_PASS = Pass()


class Conclusion(NamedTuple):
    """What one check concluded of one world. Roles never see these."""

    invariant: str
    verdict: Verdict


def judge(invariant: Invariant, trace: Trace, unsettled: bool) -> Verdict:
    verdict = _call(invariant, trace)
    if invariant.mode == "eventually" and verdict.name == FAIL and unsettled:
        return Unknown("it did not hold yet, but a fault was still in effect at the stop")
    return verdict


def _call(invariant: Invariant, trace: Trace) -> Verdict:
    try:
        result = invariant.check(trace)
    except AssertionError as error:
        lines = user_traceback(error)
        return Fail(summary(error).partition(": ")[2] or (lines[-1] if lines else ""))
    except BaseException as error:
        if not is_finding(error):
            raise
        if not isinstance(error, Exception) and "fail" in type(error).__name__.lower():
            return Fail(str(error))  # A test framework's way to fail, such as `pytest.fail`.
        return Unknown(f"the invariant raised {summary(error)} at {origin(error)}")
    if result is True:
        return _PASS
    if result is False:
        return Fail()
    if isinstance(result, Verdict):
        return result
    if result is None:  # It used assert, and every assertion held.
        return _PASS
    if isinstance(result, type) or hasattr(result, "__next__") or hasattr(result, "__await__"):
        return Unknown(f"the invariant returned a {type(result).__name__}. Return a bool.")
    return _PASS if result else Fail()


def witness_item(item: Any) -> dict[str, Any]:
    """One piece of a witness, as JSON."""
    if isinstance(item, Event):
        return {
            "id": item._index,
            "kind": item.kind,
            "source": item.source,
            "to": item.to,
            "schema": item.schema,
            "event_time": item.event_time,
            "received_time": item.received_time,
            "text": events.describe(item._record, 200),
        }
    return {"text": brief(item, 200) if is_body(item) else _stable(item)}


def _stable(item: Any) -> str:
    if isinstance(item, set | frozenset):
        return "{" + ", ".join(sorted(map(_stable, item))) + "}"
    return str(item)
