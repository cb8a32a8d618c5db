"""The requests that a file has for one service."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from worldline.model.errors import InputError, suggest
from worldline.model.files import PathLike, read_bytes
from worldline.recordings.har import MAX_BYTES, read_har
from worldline.recordings.http_file import read_http_file
from worldline.recordings.messages import Exchange

MAX_REQUESTS = 1_000
_LOCAL = re.compile(r"(|localhost|.*\.localhost|127\.[\d.]+|0\.0\.0\.0|\[::1\])(:\d+)?")


@dataclass(frozen=True)
class Recording:
    name: str  # Of its file.
    host: str
    exchanges: tuple[Exchange, ...]  # A scenario counts them from 1.
    dropped: tuple[tuple[str, int], ...]  # Each other host, with how many requests it had.


def read_requests(path: PathLike, host: str | None = None) -> Recording:
    """Read an `.http` or a HAR file. By default, `host` is the likeliest to be the service."""
    is_json = re.match(rb"\W*\{\W*log\b", read_bytes(path, "file of requests", MAX_BYTES)[:99])
    is_har = is_json or os.fspath(path).lower().endswith((".har", ".json"))
    every = read_har(path) if is_har else read_http_file(path)
    counts, name = Counter(each.host for each in every), os.fspath(path)
    if not every:
        raise InputError(f"{name} has no requests. Check that it is the right file.")
    host = _likeliest_host(every) if host is None else host
    if host not in counts:
        raise InputError(f"{name} has no request to {host}. {suggest(host, counts)}")
    if counts.pop(host) > MAX_REQUESTS:
        raise InputError(f"{name} has over {MAX_REQUESTS:,} requests to {host}. Record less.")
    own = tuple([each for each in every if each.host == host])
    return Recording(os.path.basename(name), host, own, tuple(counts.items()))


def is_local(host: str) -> bool:
    return _LOCAL.fullmatch(host) is not None


def _likeliest_host(every: Sequence[Exchange]) -> str:
    """The one with most writes, among local hosts or else among those of the first one's domain."""

    def domain(host: str) -> list[str]:
        return host.partition(":")[0].split(".")[-2:]

    hosts = [*dict.fromkeys(each.host for each in every)]
    near = [*filter(is_local, hosts)] or [h for h in hosts if domain(h) == domain(hosts[0])]
    writes = Counter(each.host for each in every if each.request.is_write)
    return max(near, key=writes.__getitem__)
