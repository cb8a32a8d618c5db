"""A role as a table of cached transitions, for the model checker.

A handler sees only its role's state, its input and its ctx. So wherever those agree, as far as it
read them, it does the same again. When the table has no entry, the real handler runs on a copy.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, NamedTuple, Protocol

from worldline.api.invariants import Invariant, failing
from worldline.hosts.handlers import Handlers
from worldline.hosts.names import Names, Uncached
from worldline.hosts.ports import Recorder
from worldline.kernel.context import CHOICES, CLOCK, LATEST, RANDOM, RECEIPTS, Stream
from worldline.kernel.host import Finding, Host, as_raised
from worldline.kernel.kernel import Kernel
from worldline.kernel.keys import disk_key
from worldline.machine import ambient
from worldline.memory.aliases import Aliases
from worldline.memory.copying import Copier
from worldline.memory.fingerprint import Fingerprint
from worldline.memory.layouts import Uncaptured, is_constant
from worldline.model.errors import Abandon, InputError, is_finding, place
from worldline.model.events import Fields, Raised, Receipt, Record
from worldline.model.sources import is_user_file
from worldline.model.verdicts import FAIL

CITATIONS = 16  # Beside the flags of `kernel/context.py`: a decision cited what had arrived.
MAX_REFERENCES = 8_000_000  # About 64 MB.
MAX_BLAMED_LINES = 20_000


class Missed(Abandon):
    """The table has no entry, and no handler may run now."""


class TooLarge(Uncached):
    """The model checker cannot finish, though what it has covered so far stands."""


class Room:
    """The memory that the caches of one search may take, counted in references."""

    def __init__(self) -> None:
        self._left = MAX_REFERENCES

    def take(self, references: int) -> None:
        self._left -= references
        if self._left < 0:
            raise TooLarge("the states of its roles take too much memory")


class Past(Protocol):
    """What the kernel's subclass remembers of each role's receipts."""

    may_run: bool

    def catch_up(self) -> None: ...
    def recalled(self, role: str, reads: int) -> Any: ...
    def receipts(self, role: str) -> Sequence[Receipt]: ...
    def require(self, role: str, reads: int) -> None: ...
    def forget(self, role: str) -> None: ...


class Call(NamedTuple):
    """All that one call of a handler can see, apart from the role's object."""

    given: Record
    clock: int
    receipts: Sequence[Receipt]
    stored: dict[Any, bytes]
    stream: Any
    picks: tuple[int, ...]


class Memory(NamedTuple):
    """One state of a role's object."""

    number: int
    text: str
    specimen: Any  # It is never run itself.
    has_ordered_sets: bool
    before: Memory | None  # With `call`, how to reach it where the specimen cannot be copied.
    call: Call | None


class Transition(NamedTuple):
    after: CachedHost
    effects: tuple[tuple[Callable[..., Any], tuple[Any, ...]], ...]
    raised: Raised | None
    chooses: bool


class CachedHost(Host):
    """One state of one role. It never changes: a step puts another in its place."""

    __slots__ = ("cache", "disk", "memory", "number", "readers", "stored", "stream", "transitions")

    def __init__(
        self, cache: Cache, memory: Memory, stored: dict[Any, bytes], disk: Any, stream: Any
    ) -> None:
        self.cache, self.number, self.memory = cache, len(cache.hosts), memory
        self.stored, self.disk, self.stream = stored, disk, stream
        self.transitions: dict[Any, Transition] = {}
        self.readers: dict[Any, list[int]] = {}  # For an input, what its handler has read.

    def handle(self, kernel: Any, given: Fields) -> None:
        kind, _, role, peer, body, _, detail = given
        # Most bodies are canonical, and no other object can have the id of one that is.
        stimulus = (peer, id(body)) if kind == "receive" else (kind, detail)
        found = self.transitions.get(stimulus) or self.transition(kernel, Record(*given))
        kernel.hosts[role] = found.after
        if found.chooses:
            found = self._choosing(kernel, Record(*given), found)
        else:
            for effect, arguments in found.effects:
                effect(kernel, *arguments)
        if found.raised is not None:
            raise Finding(*found.raised)

    def _choosing(self, kernel: Any, given: Record, found: Transition) -> Transition:
        """Up to a choice, the transitions for all of its values have the same effects."""
        picks: tuple[int, ...] = ()
        done = 0
        while done < len(found.effects):
            effect, arguments = found.effects[done]
            answer, done = effect(kernel, *arguments), done + 1
            if effect is Kernel.choose:
                picks += (answer,)
                if answer:
                    found = self.transition(kernel, given, picks)
                    kernel.hosts[given.role] = found.after
        return found

    def transition(self, kernel: Any, given: Record, picks: tuple[int, ...] = ()) -> Transition:
        kernel.catch_up()
        role = given.role
        stimulus: Any = (given.kind, given.detail)
        if given.kind == "receive":
            stimulus = (given.peer, id(self.cache.names.canonical(given.body)))
        stimulus = (stimulus, picks) if picks else stimulus
        if stimulus in self.transitions:
            return self.transitions[stimulus]
        clock = kernel.clock_of(role, kernel.now)

        def key(reads: int) -> Any:
            return stimulus, reads, reads & CLOCK and clock, kernel.recalled(role, reads)

        for reads in self.readers.get(stimulus, ()):
            if (found := self.transitions.get(key(reads))) is not None:
                return found
        if not kernel.may_run:
            raise Missed
        call = Call(given, clock, kernel.receipts(role), self.stored, self.stream, picks)
        found, reads = self.cache.run(self.memory, call, kernel)
        if reads and reads not in self.readers.setdefault(stimulus, []):
            self.readers[stimulus].append(reads)
        self.transitions[key(reads) if reads else stimulus] = found
        if self.cache.unchecked is not None:
            self.cache.unchecked.append((self, call, found))
        return found

    def crashed(self, kernel: Any, role: str) -> Host:
        """A crash leaves the random stream where it was."""
        kernel.forget(role)
        return self.cache.host(self.cache.declared[role], kernel.disks.get(role, {}), self.stream)


class Cache:
    """The states and transitions of all the roles of one plan."""

    PAST = LATEST | RECEIPTS | CITATIONS

    def __init__(self, aliases: Aliases, room: Room) -> None:
        self.aliases, self._room = aliases, room
        self.names = Names(aliases)
        self.hosts: dict[Any, CachedHost] = {}
        self.unchecked: list[tuple[CachedHost, Call, Transition]] | None = None  # For `symmetry`.
        self._fingerprint = Fingerprint(aliases.fixed, aliases.compared)
        self._verdicts: dict[tuple[int, ...], list[Any]] = {}
        self._memories: dict[tuple[str, str], Memory] = {}
        try:
            roles = aliases.plan.roles.items()
            self.declared = {name: self._memory(name, role, None, None) for name, role in roles}
        except Uncaptured as reason:
            raise Uncached(f"a role is declared with {reason}") from None

    def host(self, memory: Memory, stored: dict[Any, bytes], stream: Any) -> CachedHost:
        disk = disk_key(stored, self.names) if stored else ()
        key = (memory.number, disk, stream)
        if key not in self.hosts:
            self.hosts[key] = CachedHost(self, memory, dict(stored), disk, stream)
            self._room.take(60 + 16 * len(disk) + 3_000 * (stream is not None))
        return self.hosts[key]

    def _memory(self, name: str, role: Any, before: Memory | None, call: Call | None) -> Memory:
        key = (name, self._fingerprint.of(role))
        if key not in self._memories:
            ordered = self._fingerprint.has_ordered_sets
            self._memories[key] = Memory(len(self._memories), key[1], role, ordered, before, call)
            self._room.take(60 + len(key[1]) // 2 + (len(call.receipts) if call else 0))
        return self._memories[key]

    def _copy(self, memory: Memory) -> Any:
        calls = []
        while True:
            try:
                role = Copier(self.aliases.fixed, memory.has_ordered_sets).copy(memory.specimen)
                break
            except Uncaptured:
                if memory.before is None or memory.call is None:
                    raise
                calls.append(memory.call)
                memory = memory.before
        for call in reversed(calls):
            _call(role, call)
        return role

    def run(self, memory: Memory, call: Call, past: Past) -> tuple[Transition, int]:
        """Run the real handler. Gives its transition, and what that depends on."""
        name, outside = call.given.role, self.aliases.outside
        ambient.state.touched = None
        try:
            role = self._copy(memory)
            port, raised = _call(role, call)
            cites = any(action == "decide" and given[1].cited for action, given in port.effects)
            if outside.restore():
                line = self._blame(memory, call, lambda role: bool(outside.changed()))
                raise Uncached(f"{line} changes state that is kept outside its role")
            past.require(name, port.reads | CITATIONS * cites)
            if (touched := ambient.state.touched) is not None:
                raise Uncached(f"{touched[1]} reads {touched[0]}")
            after = self._memory(name, role, memory, call)
            stream = port.stream.getstate() if port.reads & RANDOM and port.stream else call.stream
            host = self.host(after, port.stored, stream)
            effects = tuple([self._effect(name, *effect) for effect in port.effects])
        except Uncaptured as reason:
            line = self._blame(memory, call, self._is_uncaptured)
            raise Uncached(f"{line} leaves role {name!r} with {reason}") from None
        except BaseException:
            outside.restore()
            raise
        self._room.take(60 + 40 * len(effects))
        chooses = bool(port.reads & CHOICES)
        return Transition(host, effects, raised, chooses), port.reads & (CLOCK | LATEST | RECEIPTS)

    def verdicts(self, guards: Sequence[Invariant], live: dict[str, Memory]) -> list[Any]:
        """Of each `always` that does not pass. They are shown copies."""
        key = tuple([memory.number for memory in live.values()])
        if key not in self._verdicts:
            was, ambient.state.running, ambient.state.touched = ambient.state.running, True, None
            try:
                roles = {name: self._copy(memory) for name, memory in live.items()}
                found = failing(guards, roles)
                after = [self._memory(name, role, None, None) for name, role in roles.items()]
            except Uncaptured as reason:
                raise Uncached(f"an `always` leaves a role with {reason}") from None
            finally:
                ambient.state.running, changed = was, self.aliases.outside.restore()
            if changed or ambient.state.touched or key != tuple([m.number for m in after]):
                raise Uncached("an `always` changes something, or reads the machine")
            if any(verdict.name != FAIL for _, verdict in found):
                raise Uncached("an `always` is UNKNOWN")
            self._room.take(20 + len(key))
            self._verdicts[key] = found
        return self._verdicts[key]

    def _effect(self, role: str, action: str, arguments: tuple[Any, ...]) -> tuple[Any, Any]:
        if action == "note":
            return Kernel.note, (*arguments, role)
        if action in ("send", "decide") and not is_constant(arguments[action == "send"]):
            raise Uncached(f"role {role!r} {action}s a body that can change")
        if action == "send":
            arguments = (arguments[0], self.names.canonical(arguments[1]))
        elif action == "decide":
            arguments = tuple(map(self.names.canonical, arguments))
        return getattr(Kernel, action), (role, *arguments)

    def _is_uncaptured(self, role: Any) -> bool:
        try:
            self._fingerprint.of(role)
        except Uncaptured:
            return True
        return False

    def _blame(self, memory: Memory, call: Call, is_spoiled: Callable[[Any], bool]) -> str:
        """Run a handler again, and find the user's line after which something is so."""
        line, left = self.aliases.plan.lines[call.given.role], MAX_BLAMED_LINES
        previous = sys.gettrace()

        def trace(frame: FrameType, event: str, argument: Any) -> Any:
            nonlocal line, left
            if not left or not is_user_file(frame.f_code.co_filename):
                return None
            left = 0 if is_spoiled(role) else left - 1
            if left and event in ("line", "return"):
                at = frame.f_back if event == "return" else frame
                if at is not None and is_user_file(at.f_code.co_filename):
                    line = place(at.f_code.co_filename, at.f_lineno)
            return trace

        try:
            role = self._copy(memory)
            sys.settrace(trace)
            _call(role, call)
        except Uncaptured:
            pass
        finally:
            sys.settrace(previous)
            self.aliases.outside.restore()
        return line


def _call(role: Any, call: Call) -> tuple[Recorder, Raised | None]:
    port = Recorder(call.given.role)
    port.clock, port.received, port.stored = call.clock, call.receipts, dict(call.stored)
    port.picks = [*call.picks]
    if call.stream is not None:
        port.stream = Stream.at(call.stream)
    was, ambient.state.running = ambient.state.running, True
    try:
        Handlers(role, port).handle(None, call.given)
    except InputError:
        raise Uncached("a handler misuses ctx") from None
    except BaseException as error:
        if not is_finding(error):
            raise
        return port, as_raised(port.name, error)
    finally:
        ambient.state.running = was
    return port, None
