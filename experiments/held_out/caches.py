"""Caches with short memory."""

from collections import OrderedDict, deque
from dataclasses import dataclass, field
from typing import Any

import worldline as wl


@dataclass(frozen=True)
class Event:
    subject: int
    amount: int = 10


@dataclass(frozen=True)
class Handled:
    subject: int


@dataclass(frozen=True)
class Status:
    backlog: int


class Window:
    def __init__(self, size: int) -> None:
        self.ids: deque[int] = deque(maxlen=size)

    def is_new(self, number: int, now: int) -> bool:
        if number in self.ids:
            return False
        self.ids.append(number)
        return True


class Expiring:
    def __init__(self, lifetime: int) -> None:
        self.lifetime = lifetime
        self.arrivals: OrderedDict[int, int] = OrderedDict()

    def is_new(self, number: int, now: int) -> bool:
        while self.arrivals and next(iter(self.arrivals.values())) + self.lifetime < now:
            self.arrivals.popitem(last=False)
        if number in self.arrivals:
            return False
        self.arrivals[number] = now
        return True


class Slots:
    """Two ids that share a slot push each other out."""

    def __init__(self, count: int) -> None:
        self.slots = [0] * count

    def is_new(self, number: int, now: int) -> bool:
        at = number % len(self.slots)
        new, self.slots[at] = self.slots[at] != number, number
        return new


@dataclass
class Producer:
    timeout: int
    unacknowledged: dict[int, Event] = field(default_factory=dict)

    def on_start(self, ctx: wl.Context) -> None:
        ctx.set_timer("status", after=5)

    def on_message(self, ctx: wl.Context, body: Event | Handled) -> None:
        if isinstance(body, Handled):
            self.unacknowledged.pop(body.subject, None)
        else:
            self.unacknowledged[body.subject] = body
            self.on_timer(ctx, str(body.subject))

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        if name == "status":
            ctx.send("queue", Status(len(self.unacknowledged)))
            ctx.set_timer(name, after=5)
        elif event := self.unacknowledged.get(int(name)):
            ctx.send("queue", event)
            ctx.set_timer(name, after=self.timeout)


@dataclass
class Queue:
    backlog: int = 0

    def on_message(self, ctx: wl.Context, body: Event | Handled | Status) -> None:
        if isinstance(body, Status):
            self.backlog = body.backlog
        else:
            ctx.send("consumer" if isinstance(body, Event) else "producer", body)


@dataclass
class Consumer:
    memory: Any
    balance: int = 0

    def on_message(self, ctx: wl.Context, event: Event) -> None:
        if self.memory.is_new(event.subject, ctx.now):
            self.balance += event.amount
        ctx.send("queue", Handled(event.subject))


@wl.invariant("balance.is_the_sum")
def is_the_sum(trace: wl.Trace) -> bool:
    return bool(trace.state("consumer").balance <= sum(f.body.amount for f in trace.truth(Event)))


def stream(world: wl.World, memory: Any, timeout: int, ticks: dict[int, int]) -> None:
    world.role("producer", Producer(timeout))
    world.role("queue", Queue())
    world.role("consumer", Consumer(memory))
    for number, tick in ticks.items():
        world.observe("producer", Event(number), at=tick)
    world.check(is_the_sum)
    world.stop(at=70)


@wl.scenario
def last_three(world: wl.World) -> None:
    stream(world, Window(3), 6, {100 + n: 1 + 4 * n for n in range(8)})
    world.allow(wl.Drop(), wl.Duplicate(up_to=6), budget=2)


@wl.scenario
def twenty_ticks(world: wl.World) -> None:
    stream(world, Expiring(20), 8, {100 + n: 1 + 9 * n for n in range(4)})
    world.allow(wl.Drop(), wl.Delay(up_to=7), budget=3)


@wl.scenario
def shared_slot(world: wl.World) -> None:
    numbers = (101, 102, 103, 104, 105, 121, 106, 107, 108, 109)
    stream(world, Slots(16), 7, {number: 1 + 5 * n for n, number in enumerate(numbers)})
    world.allow(wl.Drop(), wl.Delay(up_to=3), wl.Duplicate(up_to=4), budget=1)
