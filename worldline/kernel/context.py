"""`ctx`: all that a role can see and do."""

from __future__ import annotations

import pickle
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, MutableMapping, Sequence
from random import Random
from typing import Any, TypeVar

from worldline.api.trace import ANY, matches
from worldline.kernel.agenda import Marking
from worldline.model.assumptions import DRAW
from worldline.model.errors import caller, misuse, place, whole_number
from worldline.model.events import Grounds, Receipt
from worldline.model.sources import is_engine_file
from worldline.model.values import Token, check_body, check_value, options_of, schema_name, token

T = TypeVar("T")


class Stream(Random):
    """`ctx.random`. It has a class of its own, so that a role which keeps it is never copied."""

    @classmethod
    def at(cls, state: Any) -> Stream:
        stream = cls(0)
        stream.setstate(state)
        return stream


def seeded(name: str, seed: int) -> str:
    """What a generator is seeded with."""
    return f"{name}\0{seed}" if seed else name


# What a handler may read besides its role and its input.
CLOCK, LATEST, RECEIPTS, RANDOM, CHOICES = 1, 2, 4, 8, 32


class Port(ABC):
    """What is behind one role's `ctx`: the kernel, or a recorder that stands in for it."""

    send: Callable[[str, Any], None]

    def __init__(self, name: str) -> None:
        self.name = name
        self.sender: str | None = None
        self.marking: Marking | None = None  # A fault that came with this delivery.
        self.stream: Random | None = None
        self.stored: dict[Any, bytes] = {}  # The disk as the role sees it.
        self.reads = 0  # A bit for each of the above that was read. Whoever asks clears it.
        self.recalled: dict[str, None] = {}  # The schemas that `latest` was asked for.

    @abstractmethod
    def now(self) -> int: ...

    @abstractmethod
    def receipts(self) -> Sequence[Receipt]: ...

    @abstractmethod
    def act(self, action: str, *arguments: Any) -> None:
        """Ask for an effect other than a send, by the name of the kernel's method."""

    @abstractmethod
    def choose(self, name: str, tokens: Sequence[Token]) -> int: ...

    @abstractmethod
    def seed(self) -> int:
        """0, unless the role was reseeded."""

    def forget(self) -> None:  # noqa: B027
        """Lose what a crash loses."""

    def note(self, what: str) -> None:  # noqa: B027
        """Say that the role met something which no schedule varies."""

    def wants_points(self, kind: str) -> bool:
        return False

    def point(self, kind: str, name: str) -> bool:
        return False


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
        self._act("write", key, data)

    def __delitem__(self, key: Any) -> None:
        del self._stored[key]
        self._act("write", key, None)

    def __getitem__(self, key: Any) -> Any:
        return pickle.loads(self._stored[key])

    def __contains__(self, key: object) -> bool:
        return key in self._stored

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self._stored))

    def __len__(self) -> int:
        return len(self._stored)


def read_disk(stored: dict[Any, bytes]) -> dict[Any, Any]:
    return {key: pickle.loads(data) for key, data in stored.items()}


def _dump_local(value: Any) -> bytes:
    """Copy a value whose class was declared inside a function, which pickle cannot name."""
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(value))
    except (pickle.PicklingError, TypeError) as error:
        raise misuse(f"this value cannot be copied to disk ({error}). Store plain data.") from None


class Context:
    """The first argument of every handler."""

    __slots__ = ("_port", "name", "send")

    name: str
    send: Callable[[str, Any], None]
    """`send(to, body)`: it is due after the link's latency."""

    def __init__(self, port: Port) -> None:
        self._port = port
        self.name = port.name
        self.send = port.send  # Bound here, because sending is the kernel's hot path.

    @property
    def now(self) -> int:
        """This role's own clock."""
        self._port.reads |= CLOCK
        return self._port.now()

    @property
    def sender(self) -> Any:
        """In `on_message`, the role that sent the body. None for an observation."""
        return self._port.sender

    @property
    def receipts(self) -> tuple[Receipt, ...]:
        """What has reached this role since it last started, in order of arrival."""
        self._port.reads |= RECEIPTS
        return tuple(self._port.receipts())

    @property
    def random(self) -> Random:
        """This role's own stream, seeded by its name."""
        port = self._port
        port.reads |= RANDOM
        port.note(DRAW)
        if port.stream is None:
            port.stream = Stream(seeded(port.name, port.seed()))
        return port.stream

    @property
    def disk(self) -> Disk:
        return Disk(self._port.stored, self._port.act)

    def choose(self, name: str, values: Iterable[T]) -> T:
        """One of `values`, which the search varies at no cost. The baseline takes the first."""
        options: list[T] = list(options_of(name, values).values())
        self._port.reads |= CHOICES
        return options[self._port.choose(name, tuple(map(token, options)))]

    def latest(self, schema: type | str, subject: Any = ANY) -> Any:
        """The body of this schema and subject that arrived last, or None."""
        self._port.reads |= LATEST
        self._port.recalled[schema_name(schema)] = None
        found = (r.body for r in reversed(self._port.receipts()))
        return next((body for body in found if matches(body, schema, subject)), None)

    def set_timer(self, name: str, after: int) -> None:
        """Call `on_timer(ctx, name)` in `after` ticks. Setting it again replaces it."""
        if not isinstance(name, str):
            raise misuse(f"a timer's name is a string, not {name!r}.")
        if type(after) is not int or after < 0:
            whole_number(after, f"after= of timer {name!r}")
        self._port.act("set_timer", name, after)

    def cancel_timer(self, name: str) -> None:
        self._port.act("cancel_timer", name)

    def decide(self, body: Any, *, because: Iterable[Any] = ()) -> None:
        """Record a decision. Each body cited in `because` must have reached this role."""
        check_body(body)
        cited = tuple(item.body if isinstance(item, Receipt) else item for item in because)
        for item in cited:
            check_body(item)
        frame = sys._getframe(1)
        path = frame.f_code.co_filename
        line = caller() if is_engine_file(path) else place(path, frame.f_lineno)
        self._port.act("decide", body, Grounds(line, cited))

    def __reduce__(self) -> Any:
        raise TypeError("a role that keeps its ctx cannot be copied")
