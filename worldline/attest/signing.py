"""The work that needs the private key: seal claims, revoke evidence, and export a statement."""

from __future__ import annotations

import os
from collections.abc import Sequence

from nacl.signing import VerifyKey

from worldline.attest import claims, git
from worldline.attest.claims import Record
from worldline.attest.gate import revocations
from worldline.evidence import bundle as bundles
from worldline.evidence import keys
from worldline.evidence.envelope import envelope
from worldline.model.errors import InputError
from worldline.model.files import refuse_to_replace, write_json


def check_key_exists(key: str | None) -> None:
    """Fail before a long search if the key is missing, without reading it."""
    if key is not None and not os.path.exists(key):
        raise InputError(f"there is no key {key}. `worldline keygen` makes one.")


def seal(bundle: str, records: Sequence[Record], key: str) -> VerifyKey:
    """Append records to a bundle, and return the public key that verifies it.

    This reads the private key, so call it only once the candidate's code has stopped.
    """
    private = keys.read_private(key)
    bundles.append(bundle, records, private)
    return private.verify_key


def revoke(bundle: str, records: Sequence[Record], key: str) -> None:
    """Append revocations to a bundle, provided that each one applies to some evidence in it."""
    private = keys.read_private(key)
    evidence = [r for r in bundles.trusted(bundle, private).records if r["type"] == "evidence"]
    for record in records:  # A typing mistake must not look like a revocation.
        if not any(any(revocations(each, [record])) for each in evidence):
            raise InputError(
                f"nothing in {bundle} has the {record['of']} {record['value']!r}. `worldline"
                " inspect` lists it."
            )
    bundles.append(bundle, records, private)


def export_statement(bundle: str, key: str, revision: str, output: str) -> tuple[Record, Record]:
    """Write a commit's latest evidence in a DSSE envelope. Return the evidence and the envelope."""
    refuse_to_replace(output, bundle, key)
    private, commit = keys.read_private(key), git.Repository().commit(revision)
    records = bundles.trusted(bundle, private).records
    recomputed = (record for record in records if record.get("producer") == claims.KERNEL)
    own = [record for record in recomputed if record["subject"]["commit"] == commit]
    if not own or any(revocations(own[-1], records)):
        raise InputError(
            f"{bundle} holds no unrevoked evidence about {commit[:12]}. Attest it first."
        )
    signed = envelope(own[-1], private)
    write_json(output, signed)
    return own[-1], signed
