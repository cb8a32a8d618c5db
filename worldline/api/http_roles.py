"""Declaring the roles that Worldline supplies: stand-ins, and the clients of a recording."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from worldline.model.errors import misuse, whole_number
from worldline.recordings import stand_in
from worldline.recordings.certificates import certificate
from worldline.recordings.recording import Recording, read_requests

_HOST = re.compile(r"(?:(https?)://)?((?=[^:]*[a-z])[a-z\d_.-]{1,253})(?::(\d{1,5}))?/?")


def stand_in_for(host: Any, answer: Any, home: str) -> tuple[str, Callable[..., Any], list[Any]]:
    """The role's name, its function and its arguments. `home` is the scenario's folder."""
    if (found := _HOST.fullmatch(str(host).lower())) is None:
        raise misuse(f'a stand-in takes a name such as "api.example.com", not {host!r}.')
    scheme, name, port = found.groups()
    ports = {80: False, 443: True} | ({int(port): scheme == "https"} if port else {})
    if isinstance(answer, str | os.PathLike):
        answer = read_requests(os.path.join(home, answer), f"{name}:{port}" if port else name)
    elif not (answer is None or callable(answer)):
        raise misuse(f"a stand-in answers from a function or a HAR file, not from {answer!r}.")
    return name, stand_in.serve, [certificate(name), tuple(ports.items()), answer]


def check_numbers(requests: Any, sends: Any, after: Any) -> None:
    if not (isinstance(requests, Recording) and isinstance(sends, Mapping)):
        raise misuse('write world.clients(wl.read_requests(path), {"ann": 1}, to="web:8000").')
    numbers = [whole_number(number, "a request's number", 1) for number in sends.values()]
    if (last := max(whole_number(after, "after="), *numbers, 0)) > len(requests.exchanges):
        raise misuse(
            f"{requests.name} has {len(requests.exchanges)} requests to {requests.host}, so there "
            f"is no number {last}. If it has changed, run `worldline new` again."
        )
