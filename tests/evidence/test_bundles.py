import base64
import json
import multiprocessing
import os
import stat

import pytest
from cryptography.hazmat.primitives import serialization
from hypothesis import given
from hypothesis import strategies as st
from nacl.signing import SigningKey
from securesystemslib.dsse import Envelope
from securesystemslib.exceptions import VerificationError
from securesystemslib.signer import SSlibKey

import worldline as wl
from worldline.evidence import bundle, canonical, keys
from worldline.evidence.envelope import envelope

KEY = SigningKey(bytes(32))
RECORDS = [{"n": number} for number in range(3)]
DATA = bundle.seal(
    bundle.parse(bundle.seal(None, RECORDS[:2], KEY, 5), KEY.verify_key), RECORDS[2:], KEY, 9
)


def refused(data):
    with pytest.raises(bundle.Invalid):
        bundle.parse(data, KEY.verify_key)
    return True


def test_every_single_byte_edit_truncation_and_extension_is_refused():
    assert bundle.parse(DATA, KEY.verify_key).records == RECORDS
    for at in range(len(DATA)):
        assert all(
            refused(DATA[:at] + bytes([value]) + DATA[at + 1 :])
            for value in range(256)
            if value != DATA[at]
        )
        assert (
            refused(DATA[:at])
            and refused(DATA[:at] + DATA[at + 1 :])
            and refused(DATA[:at] + b"\0" + DATA[at:])
        )
    assert all(refused(DATA + bytes([value])) for value in range(256)) and refused(DATA + DATA)


def test_reordered_removed_and_spliced_records_are_refused():
    a, b, c = map(bundle._frame, RECORDS)
    for frames in (b + a + c, a + b, a + c, a + b + bundle._frame({"n": 7}), a + b + c + c):
        assert refused(DATA.replace(a + b + c, frames))
    assert refused(bundle.seal(None, RECORDS, SigningKey(b"x" * 32), 9))


VALUES = st.recursive(
    st.none() | st.integers(-(2**63), 2**63) | st.text() | st.binary(),
    lambda v: st.lists(v, max_size=3),
    max_leaves=6,
)


@given(st.lists(st.dictionaries(st.text(), VALUES, max_size=4), max_size=4))
def test_a_valid_bundle_always_reopens_and_its_bytes_are_canonical(records):
    assert bundle.parse(bundle.seal(None, records, KEY, 0), KEY.verify_key).records == records
    assert canonical.encode(records) == canonical.encode(
        [dict(reversed(r.items())) for r in records]
    )


def add_ten(path):
    for number in range(10):
        bundle.append(path, [{"n": number}], SigningKey(bytes(32)))


def test_two_writers_lose_nothing(tmp_path):
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        pool.map(add_ten, [tmp_path / "b.wlb"] * 2, 1)
    assert len(bundle.read(tmp_path / "b.wlb", KEY.verify_key).records) == 20


def test_a_failed_append_leaves_the_bundle_as_it_was(tmp_path, monkeypatch):
    (path := tmp_path / "b.wlb").write_bytes(DATA)
    with pytest.raises(wl.InputError, match="unknown key"):
        bundle.append(path, [{}], SigningKey(b"x" * 32))
    monkeypatch.setattr(os, "fsync", lambda _: os.stat("/no/such/disk"))
    with pytest.raises(wl.InputError):
        bundle.append(path, [{}], KEY)
    assert path.read_bytes() == DATA and list(tmp_path.iterdir()) == [path]


def test_keys_are_private_never_overwritten_and_read_by_other_tools(tmp_path):
    private, public = tmp_path / "private.pem", tmp_path / "public.pem"
    made = keys.generate(private, public)
    assert stat.S_IMODE(private.stat().st_mode) == 0o600
    with pytest.raises(wl.InputError, match="never overwritten"):
        keys.generate(tmp_path / "other.pem", public)
    outside = serialization.load_pem_private_key(private.read_bytes(), None).public_key()
    assert outside.public_bytes_raw() == bytes(made) == bytes(keys.read_public(public))
    with pytest.raises(wl.InputError, match="is a private key"):
        keys.read_public(private)


def test_an_outside_tool_verifies_the_statement(tmp_path):
    made = keys.generate(tmp_path / "private.pem", tmp_path / "public.pem")
    key = SSlibKey.from_crypto(
        serialization.load_pem_public_key((tmp_path / "public.pem").read_bytes()), keys.key_id(made)
    )
    record = {"scenario": "s", "subject": {"commit": "ab", "tree": "cd"}, "kind": "FAILED"}
    signed = json.dumps(envelope(record, keys.read_private(tmp_path / "private.pem")))
    opened = Envelope.from_dict(json.loads(signed))
    assert (
        opened.verify([key], 1)
        and json.loads(opened.payload)["subject"][0]["digest"]["gitCommit"] == "ab"
    )
    forged = base64.b64encode(opened.payload.replace(b"FAILED", b"ATTESTED")).decode()
    with pytest.raises(VerificationError):
        Envelope.from_dict(json.loads(signed) | {"payload": forged}).verify([key], 1)
