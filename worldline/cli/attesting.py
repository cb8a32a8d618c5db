"""Commands that take a repair from a claim to an authorized commit."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import click

from worldline.attest.rules import RULES
from worldline.cli.common import Answer, answers, examples, exit_code, expect_option, out_option

GOOD, BAD = "bold green", "bold red"
_AS_VERDICT = {"FAILED": "FAIL", "UNKNOWN": "UNKNOWN"}

private_option = click.option("--key", required=True, metavar="PRIVATE.pem")
public_option = click.option("--key", required=True, metavar="PUBLIC.pem")
bundle_option = click.option(
    "--bundle",
    default="bundle.wlb",
    show_default=True,
    metavar="FILE",
    help="The bundle to add to.",
)
commit_option = click.option("--commit", default="HEAD", show_default=True, metavar="REV")
isolation_option = click.option(
    "--isolation",
    type=click.Choice(["auto", "bubblewrap", "process"]),
    default="auto",
    show_default=True,
)
timeout_option = click.option(
    "--timeout",
    type=click.FloatRange(0.1, 3600),
    default=10,
    show_default=True,
    help="Seconds that one handler may take.",
)


def _record_lines(record: dict[str, Any]) -> Iterator[tuple[str, str]]:
    from worldline.attest.claims import evidence_digest

    if record["type"] == "revocation":
        yield f"REVOKED  {record['of']} {record['value']}: {record['reason']}", BAD
        return
    title = (
        f"{record['kind']}  {record['scenario']} at {record['subject']['commit'][:12]}, from the"
        f" {record['producer']}"
    )
    yield title, GOOD if record["kind"] == "ATTESTED" else BAD
    for check in record.get("checks", ()):
        first, *explanation = check["detail"].split("\n")
        yield f"  {check['verdict']:<8}{check['name']:<20}{first}".rstrip(), ""
        yield from ((f"  {line}".rstrip(), "") for line in explanation)
    if "isolation" in record:
        yield f"  Basis: {record['basis'] or 'none'}. Isolation: {record['isolation']}.", ""
    yield f"  Evidence digest {evidence_digest(record)}", "dim"


@click.command(epilog=examples("keygen keys/private.pem keys/public.pem"))
@click.argument("private", default="private.pem")
@click.argument("public", default="public.pem")
@answers
def keygen(private: str, public: str) -> Answer:
    """Make an Ed25519 key pair. It never overwrites a file."""
    from worldline.evidence import keys

    name = keys.key_id(keys.generate(private, public))
    lines = [
        (f"Wrote {private} and {public}, key {name}. Keep the first out of the repository.", "")
    ]
    return Answer(0, {"private": private, "public": public, "key": name}, lines)


@click.command(
    epilog=examples(
        "attest orders --base main --key ../private.pem",
        "attest orders --base main --claim claim.json",
    )
)
@click.argument("scenario")
@click.option("--base", required=True, metavar="REV", help="The protected revision.")
@commit_option
@click.option(
    "--schedule",
    metavar="FILE",
    help="The failing schedule. Without it, the base is searched for one.",
)
@click.option("--key", metavar="PRIVATE.pem", help="Seal the result into the bundle.")
@bundle_option
@click.option(
    "--claim", "claim_path", metavar="FILE", help="Write the result unsealed, for `worldline seal`."
)
@click.option("--branches", type=click.IntRange(1), default=100_000, show_default=True)
@click.option("--allow", multiple=True, type=click.Choice(RULES), help="A rule to waive.")
@click.option("--under-test", multiple=True, metavar="GLOB", help="As the policy's under_test.")
@isolation_option
@timeout_option
@expect_option
@answers
def attest(
    key: str | None,
    bundle: str,
    claim_path: str | None,
    schedule: str | None,
    expect: str | None,
    **request: Any,
) -> Answer:
    """Recompute, from git, that a commit repairs SCENARIO, or keeps it passing."""
    import os

    from worldline.attest import claims
    from worldline.evidence import bundle as bundles
    from worldline.evidence import keys
    from worldline.model.errors import InputError
    from worldline.model.files import read_json, write_json

    if key is None and claim_path is None:
        raise click.UsageError("Give --key to seal the result, or --claim to seal it elsewhere.")
    if key is not None and not os.path.exists(key):
        raise InputError(f"there is no key {key}. `worldline keygen` makes one.")
    failing = None if schedule is None else read_json(schedule, "schedule")
    claim = claims.recompute(request | {"schedule": failing})
    record = claims.kernel_record(claim)
    if claim_path is not None:
        write_json(claim_path, claim)
    if key is not None:  # It is read only now, when the candidate's code has stopped.
        bundles.append(bundle, [record], keys.read_private(key))
    done = (
        f"  Sealed into {bundle}"
        if key
        else f"  Not sealed yet: `worldline seal {claim_path}` does that."
    )
    data = claim | {
        "evidence": record["kind"],
        "digest": claims.evidence_digest(record),
        "sealed": key is not None,
    }
    return Answer(
        exit_code(_AS_VERDICT.get(record["kind"], "PASS"), expect),
        data,
        [*_record_lines(record), (done, "")],
    )


@click.command(epilog=examples("seal claim.json --key ../private.pem", "seal --key ../private.pem"))
@click.argument("claim", nargs=-1)
@private_option
@bundle_option
@click.option(
    "--report", metavar="FILE", help="An agent's own result about --commit. It authorizes nothing."
)
@commit_option
@answers
def seal(claim: tuple[str, ...], key: str, bundle: str, report: str | None, commit: str) -> Answer:
    """Sign each recomputed CLAIM into a bundle; or, with none, renew its checkpoint."""
    from worldline.attest import claims
    from worldline.evidence import bundle as bundles
    from worldline.evidence import keys

    records = [claims.kernel_record(claims.read_claim(path)) for path in claim]
    records += [claims.agent_record(report, commit)] if report else []
    bundles.append(bundle, records, keys.read_private(key))
    lines = [line for record in records for line in _record_lines(record)]
    return Answer(0, {"bundle": bundle, "records": records}, [*lines, (f"Sealed {bundle}", "")])


@click.command(epilog=examples("verify bundle.wlb --key public.pem"))
@click.argument("bundle")
@public_option
@answers
def verify(bundle: str, key: str) -> Answer:
    """Check that a bundle is exactly what the key signed."""
    from worldline.evidence import bundle as bundles
    from worldline.evidence import keys

    public = keys.read_public(key)
    try:
        count = len(bundles.read(bundle, public).records)
    except bundles.Invalid as error:
        return Answer(1, {"valid": False, "reason": str(error)}, [(f"INVALID  {error}", BAD)])
    reason = f"key {keys.key_id(public)} signed its {count:,} record{'s' * (count != 1)}"
    return Answer(
        0, {"valid": True, "reason": reason, "records": count}, [(f"VALID  {reason}", GOOD)]
    )


@click.command(
    epilog=examples(
        "revoke bundle.wlb --key ../private.pem --commit HEAD --reason 'it leaks memory'"
    )
)
@click.argument("bundle", type=click.Path(exists=True, dir_okay=False))
@private_option
@click.option("--commit", metavar="REV", help="All evidence about this commit.")
@click.option("--evidence", metavar="DIGEST", help="One piece of evidence.")
@click.option("--assumption", metavar="TEXT", help="All evidence that rests on this.")
@click.option("--reason", default="no reason was given")
@answers
def revoke(bundle: str, key: str, reason: str, **named: str | None) -> Answer:
    """Withdraw evidence, by adding a revocation to its bundle."""
    from worldline.attest import claims, git
    from worldline.attest.gate import revocations
    from worldline.evidence import bundle as bundles
    from worldline.evidence import keys
    from worldline.model.errors import InputError

    if named["commit"] is not None:
        named["commit"] = git.Repository().commit(named["commit"])
    records = [
        claims.revocation(what, value, reason) for what, value in sorted(named.items()) if value
    ]
    if not records:
        raise click.UsageError("Give --commit, --evidence or --assumption.")
    private = keys.read_private(key)
    evidence = [r for r in bundles.trusted(bundle, private).records if r["type"] == "evidence"]
    for record in records:  # A typing mistake must not look like a revocation.
        if not any(any(revocations(each, [record])) for each in evidence):
            raise InputError(
                f"nothing in {bundle} has the {record['of']} {record['value']!r}. `worldline"
                " inspect` lists it."
            )
    bundles.append(bundle, records, private)
    return Answer(
        0,
        {"bundle": bundle, "records": records},
        [line for r in records for line in _record_lines(r)],
    )


@click.command(epilog=examples("inspect bundle.wlb --key public.pem"))
@click.argument("bundle")
@click.option("--key", metavar="PUBLIC.pem", help="Check the signature too.")
@answers
def inspect(bundle: str, key: str | None) -> Answer:
    """Show the records of a bundle."""
    import json

    from worldline.attest.claims import evidence_digest
    from worldline.evidence import bundle as bundles
    from worldline.evidence import keys

    public = None if key is None else keys.read_public(key)
    try:
        opened = bundles.read(bundle, public)
        records = [record | {"digest": evidence_digest(record)} for record in opened.records]
        data = {"verified": key is not None, "checkpoint": opened.checkpoint, "records": records}
        json.dumps(data)
        lines = (
            []
            if key
            else [("The signature was not checked. Give --key before you trust this.", "yellow")]
        )
        for record in opened.records:
            lines += [
                *_record_lines(record),
                *((f"  Assumes: {a}", "dim") for a in record.get("assumptions", ())),
            ]
    except (bundles.Invalid, KeyError, TypeError, ValueError) as error:
        reason = str(error) if isinstance(error, bundles.Invalid) else "a record is malformed"
        return Answer(1, {"valid": False, "reason": reason}, [(f"INVALID  {reason}", BAD)])
    return Answer(0, data, lines or [("It holds no records.", "")])


@click.command(
    epilog=examples("statement bundle.wlb --key ../private.pem --output evidence.dsse.json")
)
@click.argument("bundle")
@private_option
@commit_option
@click.option("--output", default="evidence.dsse.json", show_default=True, metavar="FILE")
@answers
def statement(bundle: str, key: str, commit: str, output: str) -> Answer:
    """Export a commit's evidence as an in-toto Statement in a DSSE envelope."""
    from worldline.attest import git
    from worldline.attest.gate import revocations
    from worldline.evidence import bundle as bundles
    from worldline.evidence import keys
    from worldline.evidence.envelope import envelope
    from worldline.model.errors import InputError
    from worldline.model.files import write_json

    private, wanted = keys.read_private(key), git.Repository().commit(commit)
    records = bundles.trusted(bundle, private).records
    own = [r for r in records if r.get("producer") == "kernel" and r["subject"]["commit"] == wanted]
    if not own or any(revocations(own[-1], records)):
        raise InputError(
            f"{bundle} holds no unrevoked evidence about {wanted[:12]}. Attest it first."
        )
    signed = envelope(own[-1], private)
    write_json(output, signed)
    return Answer(0, signed, [(f"Wrote {output}: {own[-1]['kind']} for {wanted[:12]}", "")])


@click.command(epilog=examples("brief"))
@click.argument("run", required=False)
@out_option
@answers
def brief(run: str | None, out: str) -> Answer:
    """Write the latest failure, or that in the folder RUN, as a task for a coding agent."""
    from worldline.attest.brief import write_brief
    from worldline.report.folder import VERSION, run_file

    folder = run_file(run, out, "result.json", "failure").parent
    path, text = write_brief(folder, VERSION)
    return Answer(0, {"path": str(path), "brief": text}, [(line, "") for line in text.splitlines()])


@click.command(epilog=examples("pipeline github"))
@click.argument("service", type=click.Choice(["github", "gitlab"]))
def pipeline(service: str) -> None:
    """Print a CI pipeline with separate recompute, seal and gate jobs."""
    from importlib.resources import files

    click.echo((files("worldline.attest") / "pipelines" / f"{service}.yml").read_bytes(), nl=False)


@click.command(epilog=examples("demo"))
@click.option(
    "--out",
    metavar="DIR",
    help="Keep the repository, the bundle, the public key and the policy there.",
)
@answers
def demo(out: str | None) -> Answer:
    """Tell the whole story: a failure, its transfer, a cheat denied, a repair authorized."""
    from worldline.demo import tell

    return Answer(
        0, {"steps": tell(out, click.get_current_context().meta["screen"]), "out": out}, ()
    )
