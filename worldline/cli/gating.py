"""Commands that decide on a commit, or ask an agent for one."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from worldline.cli.attesting import (
    BAD,
    GOOD,
    bundle_option,
    commit_option,
    isolation_option,
    public_option,
    timeout_option,
)
from worldline.cli.common import Answer, answers, examples

if TYPE_CHECKING:
    from nacl.signing import VerifyKey

    from worldline.attest.policy import Policy

SAMPLE_BRANCHES, PROOF_BRANCHES = 1_000, 100_000

policy_option = click.option("--policy", required=True, metavar="P.toml")
heads_option = click.option(
    "--heads", metavar="FILE", help="Where to remember the bundles seen.  [default: in .git]"
)


def _decide(
    bundle: str, public: VerifyKey, rules: Policy, commit: str, base: str | None, heads: str | None
) -> Answer:
    import time
    from pathlib import Path

    from worldline.attest import git
    from worldline.attest.gate import Gate, remember_head
    from worldline.evidence import bundle as bundles

    repository = git.Repository()
    judge = Gate(rules, repository, commit, base, time.time())
    try:
        opened = bundles.read(bundle, public)
        memory = Path(heads) if heads else repository.private_file("worldline-heads.json")
        reasons = [*remember_head(opened, memory), *judge.reasons(opened)]
    except bundles.Invalid as error:
        reasons = [f"the bundle is invalid: {error}"]
    decision = "DENIED" if reasons else "AUTHORIZED"
    lines = [
        (f"{decision}  {judge.commit[:12]}", BAD if reasons else GOOD),
        *((f"  {line}".rstrip(), "") for reason in reasons for line in reason.split("\n")),
    ]
    return Answer(
        int(bool(reasons)), {"decision": decision, "reasons": reasons, **judge.subject}, lines
    )


@click.command(
    epilog=examples("authorize bundle.wlb --key public.pem --policy policy.toml --commit HEAD")
)
@click.argument("bundle")
@public_option
@policy_option
@commit_option
@click.option("--base", metavar="REV", help="The protected revision, in place of the policy's.")
@heads_option
@answers
def authorize(
    bundle: str, key: str, policy: str, commit: str, base: str | None, heads: str | None
) -> Answer:
    """Decide whether the evidence lets a commit of this repository ship."""
    from worldline.attest.policy import read_policy
    from worldline.evidence import keys

    rules = read_policy(policy)
    return _decide(bundle, keys.read_public(key), rules, commit, base, heads)


@click.command(epilog=examples("gate --policy policy.toml --base main --key ../private.pem"))
@policy_option
@click.option("--base", metavar="REV", help="The protected revision, in place of the policy's.")
@commit_option
@click.option("--key", metavar="PRIVATE.pem", help="Seal the results, and decide.")
@bundle_option
@click.option("--claims", "folder", metavar="DIR", help="Only write them there, for `seal`.")
@click.option(
    "--branches",
    type=click.IntRange(1),
    help="For each search.  [default: enough for the policy's sample, or 100,000 for a proof]",
)
@isolation_option
@timeout_option
@heads_option
@answers
def gate(
    policy: str,
    key: str | None,
    folder: str | None,
    bundle: str,
    branches: int | None,
    heads: str | None,
    **request: Any,
) -> Answer:
    """Attest every scenario of a policy, seal the results, and decide on the commit."""
    import os

    from worldline.attest import claims, git
    from worldline.attest.policy import read_policy
    from worldline.attest.sandbox import PROCESS
    from worldline.evidence import bundle as bundles
    from worldline.evidence import keys
    from worldline.model.errors import InputError
    from worldline.model.files import write_json

    rules, repository = read_policy(policy), git.Repository()
    if (key is None) == (folder is None):
        raise click.UsageError("Give --key to seal and decide, or --claims to do that elsewhere.")
    if key is not None and not os.path.exists(key):
        raise InputError(f"there is no key {key}. `worldline keygen` makes one.")
    base, commit = map(repository.commit, (request["base"] or rules.base, request["commit"]))
    sample = max(rules.min_branches, SAMPLE_BRANCHES)
    request |= {"base": base, "commit": commit, "schedule": None}
    request |= {"branches": branches or (sample if rules.accepts("sample") else PROOF_BRANCHES)}
    request |= {"allow": rules.allow, "under_test": rules.under_test}
    request["takes_plain_proof"] = PROCESS in rules.isolation
    found = [claims.recompute(request | {"scenario": s}, repository.root) for s in rules.scenarios]
    if key is None:
        paths = [os.path.join(str(folder), f"{n}.json") for n in range(1, len(found) + 1)]
        for path, claim in zip(paths, found, strict=True):
            write_json(path, claim)
        lines = [
            (f"{c['verdict']}  {c['scenario']}, in {p}", "")
            for p, c in zip(paths, found, strict=True)
        ]
        return Answer(0, {"claims": paths}, lines)
    records = [claims.kernel_record(claim) for claim in found]
    private = keys.read_private(key)  # It is read only now, when the candidate's code has stopped.
    bundles.append(bundle, records, private)
    return _decide(bundle, private.verify_key, rules, commit, base, heads)


@click.command(epilog=examples("repair orders --agent 'my-agent --yes' --attempts 3"))
@click.argument("scenario")
@click.option("--agent", required=True, metavar="COMMAND", help="A shell command line.")
@click.option("--attempts", type=click.IntRange(1, 100), default=3, show_default=True)
@click.option(
    "--agent-timeout",
    type=click.FloatRange(0.1),
    default=1800,
    show_default=True,
    help="Seconds that one attempt may take.",
)
@click.option("--policy", metavar="P.toml", help="For its `allow` and `under_test`.")
@click.option("--branches", type=click.IntRange(1), default=PROOF_BRANCHES, show_default=True)
@isolation_option
@timeout_option
@answers
def repair(
    agent: str, attempts: int, agent_timeout: float, policy: str | None, **request: Any
) -> Answer:
    """Have a coding agent repair the failure of SCENARIO at HEAD, in a work tree of its own."""
    from worldline.attest import repair as repairs
    from worldline.attest.policy import read_policy

    rules = None if policy is None else read_policy(policy)
    request |= {"allow": rules.allow, "under_test": rules.under_test} if rules else {}
    result = repairs.repair(agent, attempts, agent_timeout, request)
    is_repaired = result["outcome"] == repairs.REPAIRED
    lines = [
        (f"{result['outcome']}  {result['branch'] or ''}".rstrip(), GOOD if is_repaired else BAD)
    ]
    for number, attempt in enumerate(result["attempts"], 1):
        lines.append((f"  Attempt {number}: {'; '.join(attempt['reasons']) or 'attested'}", ""))
    return Answer(int(not is_repaired), result, lines)
