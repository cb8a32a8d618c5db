"""Encode values as canonical msgpack, in which each value has one encoding."""

from __future__ import annotations

import hashlib
from typing import Any

import msgpack

MAX_DEPTH = 16


def _sorted(value: object, depth: int) -> object:
    if depth > MAX_DEPTH:
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
    if isinstance(value, dict):
        return {key: _sorted(value[key], depth + 1) for key in sorted(value)}
    if isinstance(value, list | tuple):
        return [_sorted(item, depth + 1) for item in value]
    return value


def encode(value: object) -> bytes:
    return bytes(msgpack.packb(_sorted(value, 0), unicode_errors="backslashreplace"))


def decode(data: bytes) -> Any:
    """Decode exactly one value. Missing or trailing bytes raise ValueError."""
    return msgpack.unpackb(data)


def digest(value: object) -> str:
    return hashlib.sha256(encode(value)).hexdigest()
