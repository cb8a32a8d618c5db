"""What the two sides of a remote host say to each other."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, get_args

from worldline.api.commands import Command
from worldline.hosts.recorder import Answers
from worldline.hosts.remote.codec import Codec
from worldline.model.actions import Marking
from worldline.model.effects import Decide, Effect, fields_of
from worldline.model.events import Grounds
from worldline.model.file_trees import Boot
from worldline.model.inputs import Crash, Input, Receive, Start
from worldline.model.values import Value

FINDING, REFUSAL, RUNAWAY, UNSUPPORTED = "finding", "refusal", "runaway", "unsupported"
DIED = "died"  # Starts a message that says how the far side died, in place of its reply.
QUERY = "query"  # Starts a message with a tick and an invariant's query, in place of a request.
KEEP = b"keep"  # Asks the far side to keep a copy of itself, from which later ones are forked.
_INPUTS = {cls.__name__: cls for cls in get_args(Input)}
_EFFECTS = {cls.__name__: cls for cls in get_args(Effect)}


class Setting(NamedTuple):
    """What is the same in each life of a command."""

    name: str
    command: Command
    roles: Sequence[str]
    folders: Sequence[str]  # Those in which it may write. The first is the temporary one.


@dataclass
class Request:
    """One input. The same requests in the same order give the same replies."""

    given: Input
    answers: Answers = ()  # The kernel's, to the effects of its reply.

    def encode(self, codec: Codec) -> list[Value]:
        fields = tuple([getattr(self.given, name) for name in self.given.__match_args__])
        if isinstance(self.given, Start):  # So that its bytes are the same under any hash seed.
            fields = tuple([sorted(f) if isinstance(f, frozenset) else f for f in fields])
        return [type(self.given).__name__, codec.encode(fields), self.answers]

    @classmethod
    def decode(cls, data: list[Value], codec: Codec) -> Request:
        given: Input = _INPUTS[data[0]](*codec.decode(data[1]))
        if isinstance(given, Receive) and given.marking is not None:
            given = given._replace(marking=Marking(*given.marking))
        elif isinstance(given, Start):
            given.points, given.tolerated = frozenset(given.points), frozenset(given.tolerated)
        elif isinstance(given, Crash):
            given.boot = Boot(*given.boot)
        return cls(given, tuple(map(tuple, data[2])))


@dataclass
class Reply:
    effects: list[Effect]
    is_waiting: bool = False  # Whether it waits for the answer to its last effect.
    problem: tuple[Value, ...] = ()  # What it raised: one of the four kinds, and its arguments.
    output: list[tuple[int, str]] = field(default_factory=list)
    files: list[str] = field(default_factory=list)  # The user's files that it has newly opened.

    def encode(self, codec: Codec) -> list[Value]:
        effects = [[type(each).__name__, codec.encode(fields_of(each))] for each in self.effects]
        return [effects, self.is_waiting, self.problem, self.output, self.files]

    @classmethod
    def decode(cls, data: list[Value], codec: Codec) -> Reply:
        encoded, is_waiting, problem, output, files = data
        effects = [_EFFECTS[name](*codec.decode(fields)) for name, fields in encoded]
        for effect in effects:
            if isinstance(effect, Decide):
                effect.grounds = Grounds(*effect.grounds)
        return cls(effects, bool(is_waiting), tuple(problem), [*map(tuple, output)], files)


class Answer(NamedTuple):
    """What a life of a command says to its cache."""

    reply: bytes  # For the host.
    will_repeat: bool  # Whether the same messages would surely get it again.
    is_at_rest: bool  # Whether a snapshot can be taken now.
    needs_snapshot: bool = False  # Whether to take one, however little time it would save.
    seconds: float | None = None  # Of processor time, if the life knows how many it took.
