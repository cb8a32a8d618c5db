"""A consumer pays a wage and then saves its offset, and a crash in between pays it again."""

from dataclasses import dataclass

import worldline as wl
from experiments.pairs._node import Node, cast, prompt, twins

WAGES = ("cook", "porter", "driver")


@dataclass(frozen=True)
class Poll:
    offset: int


@dataclass(frozen=True)
class Entry:
    subject: str
    offset: int


@dataclass(frozen=True)
class Pay:
    subject: str


@dataclass(frozen=True)
class Paid:
    subject: str


class Log(Node):
    def poll(self, ctx: wl.Context, poll: Poll) -> None:
        if poll.offset < len(WAGES) and ctx.now > 12:
            ctx.send(ctx.sender, Entry(WAGES[poll.offset], poll.offset))


class Consumer(Node):
    def begin(self, ctx: wl.Context) -> None:
        ctx.send("log", Poll(ctx.disk.get("offset", 0)))
        ctx.set_timer("begin", after=6)

    def entry(self, ctx: wl.Context, entry: Entry) -> None:
        if entry.offset == ctx.disk.get("offset", 0):
            ctx.send("bank", Pay(entry.subject))
            ctx.disk["offset"] = entry.offset + 1


class Bank(Node):
    remembers: bool

    def pay(self, ctx: wl.Context, pay: Pay) -> None:
        if not (self.remembers and pay.subject in ctx.disk):
            ctx.disk[pay.subject] = True
            ctx.decide(Paid(pay.subject))


@wl.invariant("wage.paid_once")
def paid_once(trace: wl.Trace) -> bool:
    return sorted(paid.subject for paid in trace.decisions(Paid)) == sorted(WAGES)


def declare(world: wl.World, is_immune: bool) -> None:
    cast(world, 100, log=Log(), consumer=Consumer(), bank=Bank(remembers=is_immune))
    world.allow(wl.Crash(roles=["consumer", "log"], restart_after=(2, 8), until=50), budget=1)
    world.check(paid_once, prompt(Paid, 30))


broken, immune = twins(declare)
