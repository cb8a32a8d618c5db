"""A laboratory amends a result, by way of a hub, and a ward doses on the first one."""

from dataclasses import dataclass

import worldline as wl
from experiments.pairs._node import Node, cast, prompt, twins


@dataclass(frozen=True)
class Sample:
    subject: str
    potassium: int


@dataclass(frozen=True)
class Result:
    subject: str
    potassium: int
    final: bool


@dataclass(frozen=True)
class Dose:
    subject: str
    units: int


class Laboratory(Node):
    def sample(self, ctx: wl.Context, sample: Sample) -> None:
        ctx.send("hub", Result(sample.subject, sample.potassium, final=ctx.now > 20))


class Hub(Node):
    def result(self, ctx: wl.Context, result: Result) -> None:
        ctx.send("records", result)
        ctx.send("ward", result)


class Records(Node):
    def result(self, ctx: wl.Context, result: Result) -> None:
        ctx.disk[result.subject] = result.potassium


class Ward(Node):
    waits: bool

    def begin(self, ctx: wl.Context) -> None:
        self.results: dict[str, Result] = {}

    def result(self, ctx: wl.Context, result: Result) -> None:
        known = self.results.get(result.subject)
        if known is None:
            ctx.set_timer(f"dose:{result.subject}", after=24)
        if known is None or result.final:
            self.results[result.subject] = result

    def dose(self, ctx: wl.Context, bed: str) -> None:
        if self.waits and not self.results[bed].final:
            ctx.set_timer(f"dose:{bed}", after=3)
        else:
            ctx.decide(Dose(bed, 10 if self.results[bed].potassium < 35 else 0))


@wl.invariant("dose.only_if_needed")
def only_if_needed(trace: wl.Trace) -> bool:
    needs = {fact.subject: fact.body.potassium < 35 for fact in trace.truth(Sample)}
    return all(bool(dose.body.units) == needs[dose.subject] for dose in trace.decisions(Dose))


def declare(world: wl.World, is_immune: bool) -> None:
    cast(world, 90, lab=Laboratory(), hub=Hub(), records=Records(), ward=Ward(waits=is_immune))
    for bed, first, second, at in (("1", 30, 31, 5), ("2", 41, 42, 8), ("3", 29, 44, 12)):
        world.observe("lab", Sample(f"bed-{bed}", first), at=at)
        world.observe("lab", Sample(f"bed-{bed}", second), at=at + 17)
    world.allow(wl.Hold(up_to=20), budget=1)
    world.check(only_if_needed, prompt(Dose, 42))


broken, immune = twins(declare)
