"""Read and write a bundle: records in a hash chain, closed by a signed checkpoint.

    magic   frame*   frame(checkpoint)   signature

A frame is a 4-byte length and canonical msgpack. The chain hashes each frame as stored, and the
signature is over the last hash, so it covers every byte before it and nothing is decoded until
it has been checked. Appending replaces the checkpoint: with only one, no prefix is a bundle.
"""

from __future__ import annotations

import fcntl
import hashlib
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nacl.exceptions import BadSignatureError
from nacl.signing import SigningKey, VerifyKey

from worldline.evidence import canonical
from worldline.evidence.keys import key_id
from worldline.model.errors import InputError
from worldline.model.files import MIB, PathLike, read_bytes, write_atomic

VERSION = 1
MAGIC = b"WLB" + bytes([VERSION])
MAX_BYTES = 512 * MIB
MAX_RECORD_BYTES = 4 * MIB
_SIGNATURE_BYTES = 64
_DOMAIN = b"worldline bundle checkpoint\0"

Record = dict[str, Any]


class Invalid(Exception):
    """The bytes are not a bundle that this key signed."""


@dataclass
class Bundle:
    records: list[Record]
    hashes: list[bytes]  # The hash of the chain after each record.
    checkpoint: Record
    unsealed: bytes  # The bytes before the checkpoint.


def _frame(record: Record) -> bytes:
    data = canonical.encode(record)
    if len(data) > MAX_RECORD_BYTES:
        raise InputError(
            f"a record may take {MAX_RECORD_BYTES // MIB} MiB, and this one takes more."
        )
    return len(data).to_bytes(4) + data


def parse(data: bytes, key: VerifyKey | None) -> Bundle:
    """Decode a bundle and check its signature. With no key, nothing in it can be trusted."""
    if data[:3] != MAGIC[:3] or len(data) < len(MAGIC):
        raise Invalid("it is not a Worldline bundle")
    if data[3] != VERSION:
        raise Invalid(
            f"it says that it is of version {data[3]}, and this Worldline reads {VERSION}"
        )
    end, at = len(data) - _SIGNATURE_BYTES, len(MAGIC)
    head, hashes, starts = hashlib.sha256(MAGIC).digest(), [], []
    while at < end:
        size = int.from_bytes(data[at : at + 4])
        if not 0 < size <= MAX_RECORD_BYTES:
            break
        starts.append(at)
        head = hashlib.sha256(head + data[at : (at := at + 4 + size)]).digest()
        hashes.append(head)
    if at != end or not starts:
        raise Invalid(
            "its records do not add up to its length: it is cut short, extended or altered"
        )
    if key is not None:
        try:
            key.verify(_DOMAIN + head, data[end:])
        except BadSignatureError:
            raise Invalid(
                f"its signature does not match key {key_id(key)}: it was altered, or an unknown key"
                " signed it"
            ) from None
    try:
        records = [
            canonical.decode(data[a + 4 : b])
            for a, b in zip(starts, [*starts[1:], end], strict=True)
        ]
    except ValueError:
        raise Invalid("a record is not msgpack") from None
    if (
        not all(isinstance(record, dict) for record in records)
        or records[-1].get("type") != "checkpoint"
    ):
        raise Invalid("it does not end in a checkpoint")
    return Bundle(records[:-1], hashes[:-1], records[-1], data[: starts[-1]])


def read(path: PathLike, key: VerifyKey | None) -> Bundle:
    return parse(read_bytes(path, "bundle", MAX_BYTES), key)


def seal(earlier: Bundle | None, records: Sequence[Record], key: SigningKey, now: int) -> bytes:
    frames = [_frame(record) for record in records]
    count = len(frames) + (len(earlier.records) if earlier else 0)
    frames.append(
        _frame({"type": "checkpoint", "records": count, "time": now, "key": key_id(key.verify_key)})
    )
    head = earlier.hashes[-1] if earlier and earlier.hashes else hashlib.sha256(MAGIC).digest()
    for frame in frames:
        head = hashlib.sha256(head + frame).digest()
    return b"".join(
        [earlier.unsealed if earlier else MAGIC, *frames, key.sign(_DOMAIN + head).signature]
    )


@contextmanager
def locked(path: PathLike) -> Iterator[None]:
    """Lock a file's folder, since a write replaces the file itself."""
    folder = Path(path).absolute().parent
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def trusted(path: PathLike, key: SigningKey) -> Bundle:
    """Read a bundle before signing it again, which would vouch for any alteration in it."""
    try:
        return read(path, key.verify_key)
    except Invalid as error:
        raise InputError(f"cannot use {path}: {error}. Use its own key, or a new bundle.") from None


def append(path: PathLike, records: Sequence[Record], key: SigningKey) -> None:
    """Add records to a bundle atomically, one writer at a time."""
    with locked(path):
        earlier = trusted(path, key) if os.path.exists(path) else None
        data = seal(earlier, records, key, int(time.time()))
        if len(data) > MAX_BYTES:
            raise InputError(f"{path} would pass {MAX_BYTES // MIB} MiB. Start a new bundle.")
        write_atomic(path, data, durable=True)
