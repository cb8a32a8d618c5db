"""Commands that make keys, and sign and read bundles of evidence."""

from __future__ import annotations

import click

from worldline.cli.common import (
    Answer,
    answers,
    bundle_option,
    commit_option,
    examples,
    public_option,
)

private_option = click.option("--key", required=True, metavar="PRIVATE.pem")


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
    from worldline.attest import claims, signing, terminal

    records = [claims.kernel_record(claims.read_claim(path)) for path in claim]
    if report:
        records.append(claims.agent_record(report, commit))
    signing.seal(bundle, records, key)
    lines = [*terminal.record_lines(records), (f"Sealed {bundle}", "")]
    return Answer(0, {"bundle": bundle, "records": records}, lines)


def _invalid(reason: str) -> Answer:
    from worldline.attest.terminal import heading

    return Answer(1, {"valid": False, "reason": reason}, [heading(f"INVALID  {reason}", False)])


@click.command(epilog=examples("verify bundle.wlb --key public.pem"))
@click.argument("bundle")
@public_option
@answers
def verify(bundle: str, key: str) -> Answer:
    """Check that a bundle is exactly what the key signed."""
    from worldline.attest.terminal import heading
    from worldline.evidence import bundle as bundles
    from worldline.evidence import keys

    public = keys.read_public(key)
    try:
        count = len(bundles.read(bundle, public).records)
    except bundles.Invalid as error:
        return _invalid(str(error))
    reason = f"key {keys.key_id(public)} signed its {count:,} record{'' if count == 1 else 's'}"
    data = {"valid": True, "reason": reason, "records": count}
    return Answer(0, data, [heading(f"VALID  {reason}", True)])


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
    from worldline.attest import claims, git, signing, terminal

    if named["commit"] is not None:
        named["commit"] = git.Repository().commit(named["commit"])
    records = [
        claims.revocation(what, value, reason) for what, value in sorted(named.items()) if value
    ]
    if not records:
        raise click.UsageError("Give --commit, --evidence or --assumption.")
    signing.revoke(bundle, records, key)
    return Answer(0, {"bundle": bundle, "records": records}, terminal.record_lines(records))


@click.command(epilog=examples("inspect bundle.wlb --key public.pem"))
@click.argument("bundle")
@click.option("--key", metavar="PUBLIC.pem", help="Check the signature too.")
@answers
def inspect(bundle: str, key: str | None) -> Answer:
    """Show the records of a bundle."""
    import json

    from worldline.attest import claims, terminal
    from worldline.evidence import bundle as bundles
    from worldline.evidence import keys

    public = None if key is None else keys.read_public(key)
    try:
        opened = bundles.read(bundle, public)
        records = [record | {"digest": claims.evidence_digest(record)} for record in opened.records]
        data = {"verified": key is not None, "checkpoint": opened.checkpoint, "records": records}
        json.dumps(data)  # An unverified bundle may hold values that JSON cannot.
        lines = [*terminal.record_lines(opened.records, with_assumptions=True)]
    except bundles.Invalid as error:
        return _invalid(str(error))
    except (KeyError, TypeError, ValueError):
        return _invalid("a record is malformed")
    if not key:
        warning = "The signature was not checked. Give --key before you trust this."
        lines.insert(0, (warning, "yellow"))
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
    from worldline.attest.signing import export_statement

    record, signed = export_statement(bundle, key, commit, output)
    text = f"Wrote {output}: {record['kind']} for {record['subject']['commit'][:12]}"
    return Answer(0, signed, [(text, "")])
