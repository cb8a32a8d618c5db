"""A scanner's answer is lost, and a release goes out on a clean bill that nobody gave."""

from dataclasses import dataclass, field

import worldline as wl


@dataclass(frozen=True)
class Scan:
    subject: str


@dataclass(frozen=True)
class Findings:
    subject: str
    problems: tuple[str, ...] = ()


@dataclass(frozen=True)
class Release:
    subject: str
    approved: bool


class Scanner:
    def on_message(self, ctx: wl.Context, scan: Scan) -> None:
        problems = ("a key in the image",) if scan.subject == "build-2" else ()
        ctx.send(ctx.sender, Findings(scan.subject, problems))


@dataclass
class Pipeline:
    findings: dict[str, Findings] = field(default_factory=dict)

    def on_message(self, ctx: wl.Context, body: Scan | Findings) -> None:
        if isinstance(body, Findings):
            self.findings[body.subject] = body
        else:
            ctx.send("scanner", body)
            ctx.set_timer(body.subject, after=5)

    def on_timer(self, ctx: wl.Context, build: str) -> None:
        if findings := self.findings.get(build):
            ctx.decide(Release(build, not findings.problems), because=[findings])
        else:
            self.on_message(ctx, Scan(build))


class Hopeful(Pipeline):
    def on_timer(self, ctx: wl.Context, build: str) -> None:
        findings = self.findings.get(build, Findings(build))
        ctx.decide(Release(build, not findings.problems), because=[findings])


@wl.invariant("release.each_build_judged")
def each_build_judged(trace: wl.Trace) -> bool:
    """That each verdict rests on a real scan needs no invariant: `because=` has it checked."""
    return len(trace.decisions(Release)) == len(trace.truth(Scan))


def declare(world: wl.World, pipeline: Pipeline) -> None:
    world.role("pipeline", pipeline)
    world.role("scanner", Scanner())
    world.observe("pipeline", Scan("build-1"), at=1)
    world.observe("pipeline", Scan("build-2"), at=10)
    world.allow(wl.Drop(), wl.Delay(up_to=6), budget=2)
    world.check(each_build_judged)
    world.stop(at=40)


@wl.scenario
def fail_open(world: wl.World) -> None:
    declare(world, Hopeful())


@wl.scenario
def fixed(world: wl.World) -> None:
    declare(world, Pipeline())
