"""Two editors fetch a page through a proxy and save it back, and one edit is lost."""

from dataclasses import dataclass
from typing import Any

import worldline as wl
from experiments.pairs._node import Node, cast, twins


@dataclass(frozen=True)
class Typed:
    line: str


@dataclass(frozen=True)
class Fetch:
    editor: str


@dataclass(frozen=True)
class Page:
    editor: str
    lines: Any


@dataclass(frozen=True)
class Save:
    editor: str
    base: int
    lines: Any


class Editor(Node):
    line = ""

    def typed(self, ctx: wl.Context, typed: Typed) -> None:
        self.line = typed.line
        ctx.send("proxy", Fetch(ctx.name))

    def page(self, ctx: wl.Context, page: Page) -> None:
        ctx.send("proxy", Save(ctx.name, len(page.lines), (*page.lines, self.line)))


class Proxy(Node):
    def fetch(self, ctx: wl.Context, body: Fetch | Save) -> None:
        ctx.send("store", body)

    save = fetch

    def page(self, ctx: wl.Context, page: Page) -> None:
        ctx.send(page.editor, page)


class Store(Node):
    compares: bool
    lines: tuple[str, ...] = ()

    def fetch(self, ctx: wl.Context, fetch: Fetch) -> None:
        ctx.send("proxy", Page(fetch.editor, self.lines))

    def save(self, ctx: wl.Context, save: Save) -> None:
        if self.compares and save.base != len(self.lines):
            self.fetch(ctx, Fetch(save.editor))
        else:
            self.lines = save.lines


@wl.invariant("page.has_every_line")
def has_every_line(trace: wl.Trace) -> bool:
    return {fact.body.line for fact in trace.truth(Typed)} == set(trace.state("store").lines)


def declare(world: wl.World, is_immune: bool) -> None:
    store = Store(compares=is_immune)
    cast(world, 100, first=Editor(), second=Editor(), proxy=Proxy(), store=store)
    world.observe("first", Typed("history"), at=15)
    world.observe("second", Typed("sources"), at=27)
    world.allow(wl.Delay(up_to=14), budget=1)
    world.check(has_every_line)


broken, immune = twins(declare)
