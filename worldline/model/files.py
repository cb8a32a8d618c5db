"""Reading users' files within limits, and writing files whole or not at all."""

from __future__ import annotations

import errno
import io
import json
import os
import tempfile
from pathlib import Path
from typing import TypeVar

from worldline.model.errors import InputError
from worldline.model.values import Value

T = TypeVar("T")
PathLike = str | os.PathLike[str]
MIB = 1 << 20
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class NoRoom(InputError):
    """The disk is full. A verdict that is already known should still be given."""


def read_bytes(path: PathLike, what: str, limit: int = 16 * MIB) -> bytes:
    try:
        with open(path, "rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise InputError(
            f"cannot read the {what} {os.fspath(path)}: {error.strerror}. Check the path."
        ) from None
    if len(data) > limit:
        raise InputError(
            f"{os.fspath(path)} is too large: the limit for a {what} is {limit // MIB} MiB. "
            "Check that it is the right file."
        )
    return data


def read_text(path: PathLike, what: str, limit: int = 16 * MIB) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(read_bytes(path, what, limit)), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise InputError(f"{os.fspath(path)} is not UTF-8 text. Save it as UTF-8.") from None


def read_json(path: PathLike, what: str, limit: int = 16 * MIB) -> Value:
    data, name = read_bytes(path, what, limit), os.fspath(path)
    try:
        return json.loads(data, object_pairs_hook=_unique_keys)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{name}:{error.lineno}: the {what} is not valid JSON: {error.msg} at column "
            f"{error.colno}. Mend it there."
        ) from None
    except UnicodeDecodeError:
        raise InputError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise InputError(f"{name} is nested too deeply to be a {what}.") from None
    except ValueError as error:
        raise InputError(f"{name}: {error}") from None


def _unique_keys(pairs: list[tuple[str, T]]) -> dict[str, T]:
    result: dict[str, T] = {}
    for key, value in pairs:
        if key in result:
            raise ValueError(f"the key {key!r} appears twice in one object. Keep one.")
        result[key] = value
    return result


def check_version(data: object, what: str, newest: int, source: str) -> None:
    """Refuse a stored object that has no version, or one that a later release wrote."""
    version = data.get("version") if isinstance(data, dict) else None
    if type(version) is not int or version < 1:
        raise InputError(f'{source} is not a {what}: it has no valid "version". Check the path.')
    if version > newest:
        raise InputError(
            f"{source} is a version {version} {what}, newer than this Worldline reads "
            f"({newest}). Upgrade Worldline."
        )


def refuse_to_replace(output: PathLike | None, *inputs: PathLike | None) -> None:
    """For a file that the user named, before any work is done."""
    for given in filter(None, inputs):
        if output and os.path.exists(output) and os.path.exists(given):
            if os.path.samefile(output, given):
                raise InputError(
                    f"writing {os.fspath(output)} would replace {os.fspath(given)}, which this "
                    "command reads. Name another file."
                )


def write_atomic(path: PathLike, data: bytes | str, *, durable: bool = False) -> None:
    """Readers see the old file or the new one. `durable` also outlasts a power cut."""
    target = Path(path)
    raw = data.encode("utf-8", "backslashreplace") if isinstance(data, str) else data
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".writing-") as folder:
            draft = Path(folder, "draft")
            with draft.open("wb") as file:
                file.write(raw)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            os.replace(draft, target)
        if durable:
            directory = os.open(target.parent, os.O_RDONLY)
            os.fsync(directory)
            os.close(directory)
    except OSError as error:
        raise (NoRoom if error.errno in NO_ROOM else InputError)(
            f"cannot write {target}: {error.strerror}. Choose another place."
        ) from None


def write_json(path: PathLike, data: object) -> None:
    write_atomic(path, json.dumps(data, indent=2, ensure_ascii=False) + "\n")
