"""Read an `.http` file, as VS Code's REST Client and JetBrains' HTTP Client do.

https://github.com/Huachao/vscode-restclient#usage
https://www.jetbrains.com/help/idea/exploring-http-syntax.html
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from worldline.model.errors import InputError
from worldline.model.files import PathLike, read_bytes, read_text
from worldline.recordings.http_variables import Variables
from worldline.recordings.messages import Exchange, Request

_METHODS = "GET|POST|PUT|PATCH|DELETE|HEAD|OPTIONS|PROPFIND|PROPPATCH|MKCOL|COPY|MOVE|LOCK|UNLOCK"
_REQUEST_LINE = re.compile(rf"(?:((?i:{_METHODS}))\s+)?((?:https?://|/|\{{\{{|[\w.-]+[:/]).*)")
_VERSION = re.compile(r"\s+HTTP/[\d.]+( \(.*\))?$")
_URL = re.compile(r"(?:(https?)://)?([^/?#]*)([^#]*).*", re.DOTALL)
_HEADER = re.compile(r"([\w-]+)\s*:\s*(.*)")
_DEFINITION = re.compile(r"@([^\s=]+)\s*=\s*(.*)")
_NAME = re.compile(r"(?:#|//)+\s*@name\s*=?\s*(\S+)")
_SCRIPT = re.compile(r"^([<>])\s*\{%(.*?)%\}", re.DOTALL | re.MULTILINE)
_NOT_BODY = re.compile(r"(>>?!?|<>)\s+\S")  # A handler's file, or a file of a response.
_INCLUDE = re.compile(r"<(@\w*)?\s+(\S.*)")
_COMMENT = ("#", "//")


class _Block(NamedTuple):
    """The text between two lines of ###."""

    line: int  # The number of its first line.
    text: str


def read_http_file(path: PathLike) -> list[Exchange]:
    file, text = Path(path), read_text(path, ".http file")
    blocks = [*_blocks(text)]
    variables = Variables(file, text)
    for block in reversed(blocks):  # A variable may be used before the line that defines it.
        variables.defined |= dict(_definitions(block.text))
    found = (_exchange(file, block, variables) for block in blocks)
    return [exchange for exchange in found if exchange is not None]


def _blocks(text: str) -> Iterator[_Block]:
    line = 1
    for part in re.split(r"^[ \t]*###.*", text, flags=re.MULTILINE):
        yield _Block(line, part)
        line += part.count("\n")


def _definitions(text: str) -> Iterator[tuple[str, str]]:
    for line in map(str.strip, text.split("\n")):
        if definition := _DEFINITION.fullmatch(line):
            yield definition[1], definition[2]
        elif line and not line.startswith(_COMMENT):
            return


def _exchange(file: Path, block: _Block, variables: Variables) -> Exchange | None:
    scripts = " ".join(found[2] for found in _SCRIPT.finditer(block.text) if found[1] == ">")
    lines = _SCRIPT.sub(lambda found: "\n" * found[0].count("\n"), block.text).split("\n")
    variables.defined |= dict(_definitions("\n".join(lines)))
    is_preamble = [not (s := each.strip()) or s.startswith(("@", *_COMMENT)) for each in lines]
    if all(is_preamble):
        return None
    start = is_preamble.index(False)
    where = f"{file}:{block.line + start}"
    end = next((n for n in range(start, len(lines)) if not lines[n].strip()), len(lines))
    head = [line for line in lines[start:end] if not line.strip().startswith(_COMMENT)]
    method, url, headers = _head(head, where)
    headers = [(name, variables.filled(value, where)) for name, value in headers]
    found = _URL.fullmatch(variables.filled(url, where))
    assert found is not None
    request = Request(method, "/" + found[3].removeprefix("/"), tuple(headers))
    body = _body(file, request, lines[end:], variables, where)
    names = [name[1] for line in lines[:start] if (name := _NAME.match(line.strip()))]
    origin = f"{found[1] or 'http'}://{found[2].rpartition('@')[2] or request.header('host') or ''}"
    return Exchange(origin, request._replace(body=body), None, variables.set_by(names, scripts))


def _head(lines: list[str], where: str) -> tuple[str, str, list[tuple[str, str]]]:
    """The method, the URL and the headers. A URL may go on over several lines."""
    first, *rest = map(str.strip, lines)
    while rest and rest[0].startswith(("?", "&", "/")):
        first = _VERSION.sub("", first) + rest.pop(0)
    if (line := _REQUEST_LINE.fullmatch(_VERSION.sub("", first))) is None:
        raise InputError(
            f"{where}: this is no request. Write a method and a URL, or start it with #."
        )
    headers = []
    for text in rest:
        if (header := _HEADER.fullmatch(text)) is None:
            raise InputError(
                f"{where}: a line of this request is no header. Put an empty line before a body."
            )
        headers.append((header[1], header[2]))
    return (line[1] or "GET").upper(), line[2], headers


def _body(
    file: Path, request: Request, lines: list[str], variables: Variables, where: str
) -> bytes:
    kept = [line for line in lines if not _NOT_BODY.match(line)]
    while kept and (not kept[-1].strip() or kept[-1].startswith(_COMMENT)):
        kept.pop()
    parts = []
    for line in "\n".join(kept).strip().split("\n"):
        if include := _INCLUDE.fullmatch(line.rstrip()):
            parts.append(read_bytes(file.parent / include[2], "body of a request"))
            if include[1] is not None:
                parts[-1] = variables.filled(parts[-1].decode(errors="replace"), where).encode()
        else:
            parts.append(variables.filled(line, where).encode())
    if request.is_form:
        return re.sub(rb"\s*([&=])\s*", rb"\1", b"".join(parts).strip())
    if (request.header("content-type") or "").startswith("multipart/"):
        return b"\r\n".join(parts) + b"\r\n"
    return b"\n".join(parts)
