"""What a checker concludes, and the kinds of evidence that a search can give."""

from __future__ import annotations

from collections.abc import Iterable

from worldline.model.values import Value

PASS, FAIL, UNKNOWN = "PASS", "FAIL", "UNKNOWN"

PROVED = "PROVED_WITHIN_MODEL"
VALIDATED = "EMPIRICALLY_VALIDATED"
ATTESTED = "ATTESTED"
FAILED = "FAILED"
EVIDENCE_KINDS = (PROVED, VALIDATED, ATTESTED, FAILED, UNKNOWN)


class Verdict:
    name: str
    reason: str = ""
    witness: tuple[Value, ...] = ()

    def __bool__(self) -> bool:
        return self.name == PASS

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.reason!r})"


class Pass(Verdict):
    """The invariant holds in this world."""

    name = PASS


class Fail(Verdict):
    """The invariant is broken. `witness` is the events, bodies or text that show it."""

    name = FAIL

    def __init__(self, reason: object = "", witness: Value = ()) -> None:
        if isinstance(reason, list | tuple) and not witness:
            reason, witness = "", reason
        self.reason = str(reason)
        self.witness = tuple(witness) if isinstance(witness, list | tuple) else (witness,)


class Unknown(Verdict):
    """This world neither shows nor refutes the invariant."""

    name = UNKNOWN

    def __init__(self, reason: object = "") -> None:
        self.reason = str(reason)


def witness_lines(witness: Iterable[dict[str, Value]]) -> list[str]:
    """A witness in its JSON form, for people."""
    return [f"at {w['event_time']}, {w['text']}" if "id" in w else w["text"] for w in witness]
