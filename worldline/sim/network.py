"""What happens to a message between falling due and arriving.

Every message fault is decided when the message falls due, not when it is sent. The world is
the same either way, since a message keeps its place in the order of sending; but a branch
can fork later, and the search knows what the recipient would have done with it.
"""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

from worldline.api.faults import Corrupt, Site
from worldline.model.errors import InputError, summary
from worldline.model.interventions import Intervention
from worldline.model.segments import Abort, Segment
from worldline.model.values import field_names, token
from worldline.sim.clock import DELIVERIES

if TYPE_CHECKING:
    from worldline.sim.kernel import Kernel

# (stage, address, nth, body, position of the send, order, place in a feed)
# The stage is "message" until it falls due; then "late", "copy", or a (kind, amount) for a process.
Message = tuple[Any, ...]


class Network:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.cuts: list[tuple[str, Any, Any, int]] = []  # kind, links, schemas, end
        self.parked: list[tuple[Message, Intervention]] = []  # Waiting to be overtaken.
        self.joined: dict[Any, int] = {}  # feed: how many messages have entered it
        self.passed: dict[Any, int] = {}  # feed: how many have left it
        self.early: dict[tuple[Any, int], Message | None] = {}  # None: lost on the way

    def join_feed(self, sender: str, to: str, body: Any) -> tuple[Any, int]:
        feed = (sender, to, body.subject) if isinstance(body, Segment) else to
        number = self.joined.get(feed, 0)
        self.joined[feed] = number + 1
        return feed, number

    def fall_due(self, message: Message) -> None:
        kernel = self.kernel
        _, address, nth, body, sent, order, place = message
        target = (*address, nth)
        if kernel.visitor is None and target not in kernel.waiting:
            return self.travel(message)
        crowded = "wake" in kernel.point_kinds and kernel.is_crowded(address[2])
        site = Site(target, kernel.now, kernel.log[sent][1], body, place is not None, crowded)
        hit = kernel.strike(site, self._applies)
        if hit is None:
            return self.travel(message)
        kernel.log.append(("fault", kernel.now, address[2], address[1], body, sent, hit))
        if hit.kind == "drop":
            self._enter_feed(place, None)
        elif hit.kind == "delay":
            self._postpone(message, kernel.now + hit.amount)
        elif hit.kind == "duplicate":
            copy = ("copy", address, nth, body, sent, order + 1, None)
            kernel.schedule(kernel.now + hit.amount, DELIVERIES + order + 1, copy)
            self.travel(message)
        elif hit.kind == "reorder":
            self.parked.append((message, hit))
        elif hit.kind == "corrupt":
            self.travel((*message[:3], self.corrupted(body, *hit.amount), *message[4:]))
        else:
            self.travel(((hit.kind, hit.amount), *message[1:]))

    def _applies(self, hit: Intervention, site: Site) -> bool:
        """A schedule written by hand may ask for what the transport cannot do."""
        if hit.kind in ("split", "reset"):
            return hasattr(site.body, "payload") and isinstance(site.body, Segment)
        if hit.kind == "wake":
            return site.crowded
        if hit.kind in ("duplicate", "reorder"):
            return not site.ordered
        if hit.kind == "corrupt" and hit.amount[0] not in field_names(type(site.body)):
            return False
        return hit.kind == "delay" or not isinstance(site.body, Segment)

    def corrupted(self, body: Any, field: str, named: Any) -> Any:
        declared = (
            value
            for fault in self.kernel.plan.faults
            if isinstance(fault, Corrupt) and fault.field == field
            for value in fault.values
        )
        value = next((v for v in declared if repr(token(v)) == repr(named)), named)
        try:
            return dataclasses.replace(body, **{field: value})
        except Exception as error:
            raise InputError(
                f"{type(body).__name__} refuses {field}={value!r} ({summary(error)}). "
                "Give Corrupt values that the body accepts."
            ) from None

    def _postpone(self, message: Message, tick: int) -> None:
        stage = "late" if message[0] == "message" else message[0]
        self.kernel.schedule(tick, DELIVERIES + message[5], (stage, *message[1:]))

    def travel(self, message: Message) -> None:
        """Carry a message through holds, partitions and its feed."""
        kernel = self.kernel
        _, address, _, body, sent, _, place = message
        if self.cuts:
            self.cuts = [cut for cut in self.cuts if cut[3] > kernel.now]
            across = [
                (kind, end)
                for kind, links, schemas, end in self.cuts
                if address[1:3] in links and (not schemas or address[3] in schemas)
            ]
            if not isinstance(body, Segment) and any(kind == "partition" for kind, _ in across):
                kernel.log.append(
                    ("lost", kernel.now, address[2], address[1], body, sent, "cut off")
                )
                return self._enter_feed(place, None)
            if across:
                return self._postpone(message, max(end for _, end in across))
        if place is None:
            self._arrive(message)
        else:
            self._enter_feed(place, message)

    def _enter_feed(self, place: tuple[Any, int] | None, message: Message | None) -> None:
        if place is None:
            return
        feed = place[0]
        self.early[place] = message
        while (feed, number := self.passed.get(feed, 0)) in self.early:
            self.passed[feed] = number + 1
            head = self.early.pop((feed, number))
            if head is not None:
                self._arrive(head)

    def _arrive(self, message: Message) -> None:
        stage, address, _, body, sent, order, _ = message
        fault = stage if type(stage) is tuple else None
        self.kernel.deliver(address[2], address[1], body, sent, fault)
        if self.parked and stage != "copy":
            overtaken = [p for p in self.parked if p[0][1][1:3] == address[1:3] and p[0][5] < order]
            self.parked = [p for p in self.parked if not any(p is o for o in overtaken)]
            # Each follows its own successor, so a run of them comes out in reverse.
            for waiting, _ in reversed(overtaken):
                self._arrive(waiting)

    def stranded(self) -> list[Intervention]:
        """The reorders that nothing overtook. In a world cut short, that nothing was about to."""
        kernel = self.kernel
        return [
            hit
            for (_, address, _, _, sent, _, _), hit in self.parked
            if kernel.ended is None
            or not any(r[0] == "send" and r[2:4] == address[1:3] for r in kernel.log[sent + 1 :])
        ]

    def abort_streams(self, role: str) -> None:
        """When a process dies, its operating system resets its connections."""
        for feed in list(self.joined):
            if type(feed) is tuple and feed[0] == role:
                self.kernel.nodes[role].send(feed[1], Abort(feed[2]))
