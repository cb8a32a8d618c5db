"""`ctx`: all that a role can see and do."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable, Iterable, Iterator, MutableMapping, Sequence
from random import Random
from typing import Any, Protocol

from worldline.api.trace import ANY, matches
from worldline.model.errors import caller, is_engine_file, misuse, place, whole_number
from worldline.model.events import Receipt
from worldline.model.values import check_body, check_value


class Stream(Random):
    """`ctx.random`. A copy kept inside a role would part from the kernel's, so there is none."""

    def __reduce__(self) -> Any:
        raise TypeError("a role that keeps ctx.random cannot be copied")


class Host(Protocol):
    """One role's side of whatever runs it: the kernel, or a worker that stands in for it."""

    name: str
    sender: str | None
    fault: tuple[str, Any] | None  # A split, reset or wake that came with this delivery.
    stream: Random | None
    stored: dict[Any, bytes]

    def now(self) -> int: ...
    def receipts(self) -> Sequence[Receipt]: ...
    def send(self, to: str, body: Any) -> None: ...
    def act(self, action: str, *arguments: Any) -> None: ...
    def wants_points(self, kind: str) -> bool: ...
    def point(self, kind: str, name: str) -> bool: ...


class Disk(MutableMapping[Any, Any]):
    """Each assignment is copied and durable at once; each read is a copy too."""

    def __init__(self, stored: dict[Any, bytes], act: Callable[..., None]) -> None:
        self._stored, self._act = stored, act

    def __setitem__(self, key: Any, value: Any) -> None:
        check_value(key, "a disk key")
        try:
            data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        except (pickle.PicklingError, AttributeError, TypeError):
            data = _dump_local(value)
        self._stored[key] = data
        self._act("disk", key, data)

    def __delitem__(self, key: Any) -> None:
        del self._stored[key]
        self._act("disk", key, None)

    def __getitem__(self, key: Any) -> Any:
        return pickle.loads(self._stored[key])

    def __contains__(self, key: object) -> bool:
        return key in self._stored

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self._stored))

    def __len__(self) -> int:
        return len(self._stored)


def _dump_local(value: Any) -> bytes:
    """Copy a value whose class was declared inside a function, which pickle cannot name."""
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(value))
    except (pickle.PicklingError, TypeError) as error:
        raise misuse(f"this value cannot be copied to disk ({error}). Store plain data.") from None


class Context:
    """The first argument of every handler."""

    __slots__ = ("_host", "name", "send")

    name: str
    send: Callable[[str, Any], None]
    """`send(to, body)`: it is due after the link's latency."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self.name = host.name
        self.send = host.send  # Bound here, because sending is the kernel's hot path.

    @property
    def now(self) -> int:
        """This role's own clock."""
        return self._host.now()

    @property
    def sender(self) -> Any:
        """In `on_message`, the role that sent the body. None for an observation."""
        return self._host.sender

    @property
    def receipts(self) -> tuple[Receipt, ...]:
        """What has reached this role since it last started, in order of arrival."""
        return tuple(self._host.receipts())

    @property
    def random(self) -> Random:
        """This role's own stream, seeded by its name."""
        host = self._host
        if host.stream is None:
            host.stream = Stream(host.name)
        return host.stream

    @property
    def disk(self) -> Disk:
        return Disk(self._host.stored, self._host.act)

    def latest(self, schema: type | str, subject: Any = ANY) -> Any:
        """The body of this schema and subject that arrived last, or None."""
        found = (r.body for r in reversed(self._host.receipts()))
        return next((body for body in found if matches(body, schema, subject)), None)

    def set_timer(self, name: str, after: int) -> None:
        """Call `on_timer(ctx, name)` in `after` ticks. Setting it again replaces it."""
        if not isinstance(name, str):
            raise misuse(f"a timer's name is a string, not {name!r}.")
        if type(after) is not int or after < 0:
            whole_number(after, f"after= of timer {name!r}")
        self._host.act("set", name, after)

    def cancel_timer(self, name: str) -> None:
        self._host.act("cancel", name)

    def decide(self, body: Any, *, because: Iterable[Any] = ()) -> None:
        """Record a decision. Each body cited in `because` must have reached this role."""
        check_body(body)
        cited = tuple(item.body if isinstance(item, Receipt) else item for item in because)
        for item in cited:
            check_body(item)
        frame = sys._getframe(1)
        path = frame.f_code.co_filename
        line = caller() if is_engine_file(path) else place(path, frame.f_lineno)
        self._host.act("decide", body, line, cited)

    def __reduce__(self) -> Any:
        raise TypeError("a role that keeps its ctx cannot be copied")
