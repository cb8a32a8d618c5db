"""Wrap evidence as an in-toto Statement (v1) in a DSSE envelope, for supply-chain tools."""

from __future__ import annotations

import base64
import json
from typing import Any

from nacl.signing import SigningKey

from worldline.evidence.keys import key_id

PAYLOAD_TYPE = "application/vnd.in-toto+json"
PREDICATE_TYPE = "urn:worldline:evidence:v1"


def envelope(record: dict[str, Any], key: SigningKey) -> dict[str, Any]:
    subject = record["subject"]
    statement = {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [
            {
                "name": record["scenario"],
                "digest": {"gitCommit": subject["commit"]},
            }
        ],
        "predicateType": PREDICATE_TYPE,
        "predicate": record,
    }
    payload, kind = json.dumps(statement, sort_keys=True).encode(), PAYLOAD_TYPE.encode()
    signed = b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(payload), payload)
    signature = base64.b64encode(key.sign(signed).signature).decode()
    return {
        "payloadType": PAYLOAD_TYPE,
        "payload": base64.b64encode(payload).decode(),
        "signatures": [{"keyid": key_id(key.verify_key), "sig": signature}],
    }
