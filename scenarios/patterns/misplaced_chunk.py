"""A checksum covers a chunk's bytes and not its offset, so a damaged offset spoils the file."""

import zlib
from dataclasses import dataclass, field

import worldline as wl

CONTENT, SIZE = b"firmware 2.1", 4
OFFSETS = range(0, len(CONTENT), SIZE)


@dataclass(frozen=True)
class Chunk:
    offset: int
    data: bytes
    checksum: int


@dataclass(frozen=True)
class Next:
    offset: int


@dataclass(frozen=True)
class Installed:
    image: bytes


def checksum(offset: int, data: bytes, covers_offset: bool) -> int:
    return zlib.crc32(offset.to_bytes(4) * covers_offset + data)


@dataclass
class Server:
    covers_offset: bool

    def on_message(self, ctx: wl.Context, wanted: Next) -> None:
        offset, data = wanted.offset, CONTENT[wanted.offset : wanted.offset + SIZE]
        ctx.send(ctx.sender, Chunk(offset, data, checksum(offset, data, self.covers_offset)))


@dataclass
class Device:
    covers_offset: bool
    image: bytearray = field(default_factory=lambda: bytearray(len(CONTENT)))
    received: int = 0

    def on_start(self, ctx: wl.Context) -> None:
        ctx.send("server", Next(self.received))

    def on_message(self, ctx: wl.Context, chunk: Chunk) -> None:
        if chunk.checksum == checksum(chunk.offset, chunk.data, self.covers_offset):
            self.image[chunk.offset : chunk.offset + SIZE] = chunk.data
            self.received += SIZE
        if self.received < len(self.image):
            ctx.send("server", Next(self.received))
        else:
            ctx.decide(Installed(bytes(self.image)))


@wl.invariant("image.intact")
def intact(trace: wl.Trace) -> bool:
    return [decision.body.image for decision in trace.decisions(Installed)] == [CONTENT]


@wl.scenario
def misplaced_chunk(world: wl.World, covers_offset: bool = False) -> None:
    world.role("server", Server(covers_offset))
    world.role("device", Device(covers_offset))
    world.allow(wl.Corrupt("data", [b"????"]), wl.Corrupt("offset", OFFSETS, on=[Chunk]), budget=2)
    world.check(intact)


@wl.scenario
def fixed(world: wl.World) -> None:
    misplaced_chunk(world, covers_offset=True)
