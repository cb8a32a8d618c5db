"""Show evidence, and the gate's decisions, in the terminal."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from worldline.attest.claims import Record, evidence_digest
from worldline.model.verdicts import ATTESTED

Line = tuple[str, str]  # text, rich style


def heading(text: str, is_good: bool) -> Line:
    return text, "bold green" if is_good else "bold red"


def record_lines(records: Iterable[Record], with_assumptions: bool = False) -> Iterator[Line]:
    for record in records:
        if record["type"] == "revocation":
            yield heading(f"REVOKED  {record['of']} {record['value']}: {record['reason']}", False)
        else:
            yield from _evidence_lines(record)
        if with_assumptions:
            yield from ((f"  Assumes: {text}", "dim") for text in record.get("assumptions", ()))


def _evidence_lines(record: Record) -> Iterator[Line]:
    kind, commit = record["kind"], record["subject"]["commit"][:12]
    title = f"{kind}  {record['scenario']} at {commit}, from the {record['producer']}"
    yield heading(title, kind == ATTESTED)
    for check in record.get("checks", ()):
        first, *explanation = check["detail"].split("\n")
        yield f"  {check['verdict']:<8}{check['name']:<20}{first}".rstrip(), ""
        yield from ((f"  {line}".rstrip(), "") for line in explanation)
    if "isolation" in record:
        yield f"  Basis: {record['basis'] or 'none'}. Isolation: {record['isolation']}.", ""
    yield f"  Evidence digest {evidence_digest(record)}", "dim"


def decision_lines(decision: Record) -> Iterator[Line]:
    yield heading(f"{decision['decision']}  {decision['commit'][:12]}", not decision["reasons"])
    for reason in decision["reasons"]:
        yield from ((f"  {line}".rstrip(), "") for line in reason.split("\n"))


def repair_lines(result: Record) -> Iterator[Line]:
    yield heading(f"{result['outcome']}  {result['branch'] or ''}".rstrip(), bool(result["branch"]))
    for number, attempt in enumerate(result["attempts"], 1):
        yield f"  Attempt {number}: {'; '.join(attempt['reasons']) or 'attested'}", ""
