"""A message's way from its send to its arrival.

A message's fault is decided when it falls due, not when it is sent. The world is the same either
way, since a message keeps its place in the order of sending. But a branch can fork later, and
the search knows what the recipient would have done with it.
"""

from __future__ import annotations

from collections.abc import Iterable
from heapq import heappush
from itertools import chain
from typing import Any

from worldline.kernel.agenda import (
    COPY,
    DELIVERIES,
    FRESH,
    JOINED,
    LATE,
    Cut,
    Marking,
    Message,
    Place,
    Route,
    named,
)
from worldline.kernel.frames import Frames, frame_of
from worldline.kernel.host import Runaway
from worldline.kernel.state import MAX_PENDING, build
from worldline.model.assumptions import FEED_TIE
from worldline.model.errors import misuse, suggest
from worldline.model.interventions import Intervention
from worldline.model.segments import Data, Segment, Withheld, Written, far_name
from worldline.model.targets import LATE_FORM, RACE, MessageTarget, OutputTarget, PointTarget, Site
from worldline.model.values import ATOMS, check_body, field_names, is_of, subject_of


def target_of(message: Message) -> MessageTarget:
    route = message.route
    fields = (route.sender, route.to, route.schema, message.subject, message.nth, "message")
    target: MessageTarget = build(MessageTarget, fields)
    return target


def _whole_of(message: Message) -> Any:
    """Names the message of a protocol that a write is part of."""
    frame = frame_of(message.body)
    return frame and (message.route.sender, message.route.to, *frame[:3])


class Network(Frames):
    __slots__ = ()

    def deliver(self, message: Message) -> None:
        raise NotImplementedError

    def is_crowded(self, role: str) -> bool:
        raise NotImplementedError

    # Sending

    def send(self, sender: str, to: str, body: Any) -> None:
        """This is the hot path, so it calls out only for what is unusual."""
        try:
            route = self.routes[sender, to, type(body)]
        except (KeyError, TypeError):
            route = self._new_route(sender, to, body)
        for field in route.fields:
            if type(getattr(body, field)) not in ATOMS:
                check_body(body)
                break
        if self.away and sender in self.away:
            return self.defer_output(sender, "send", to, body)
        subject = getattr(body, "subject", None)
        if subject is not None and type(subject) is not str:
            subject = subject_of(body)
        now, log, counts, address = self.now, self.log, self.counts, (route.address, subject)
        nth = counts[address] = counts.get(address, 0) + 1
        place = self._join_feed(route, body) if route.ordered else None
        order = self.order = self.order + 2
        due = now + route.latency
        message = (
            DELIVERIES + order,
            due,
            route,
            body,
            subject,
            nth,
            len(log),
            now,
            place,
            FRESH,
            None,
        )
        log.append(("send", now, sender, to, body, self.cause, nth))
        heappush(self.agenda.get(due) or self.entries_at(due), message)
        if order > 2 * (MAX_PENDING + self.steps):
            raise Runaway(f"more than {MAX_PENDING:,} messages and timers were pending at once")
        if self.watched and sender in self.watched:
            target = OutputTarget(sender, "send", to, route.schema, subject, nth)
            self.strike(Site(self.address(target, body), now, now, body))

    def _new_route(self, sender: str, to: Any, body: Any) -> Route:
        check_body(body)
        if not isinstance(to, str) or to not in self.hosts:
            hint = suggest(to, self.hosts)
            if to is None:
                hint = "ctx.sender is None unless another role sent the body."
            raise misuse(f"role {sender!r} sends to {to!r}, which is not a role. {hint}")
        cls, link, addresses = type(body), (sender, to), self.constants.addresses
        self.constants.samples.append(body)
        is_stream = isinstance(body, Segment)
        route = self.routes[sender, to, cls] = Route(
            addresses.setdefault((*link, cls.__name__), len(addresses)),
            *link,
            cls.__name__,
            field_names(cls),
            self.plan.latency.get(link, 1),
            is_stream,
            is_stream or link in self.plan.ordered,
        )
        return route

    def _join_feed(self, route: Route, body: Any) -> Place:
        feed: Any = route.to
        if route.is_stream:
            feed = (route.sender, route.to, body.subject)
            if isinstance(body, Written):
                self.name_write(route.sender, route.to, body)
        elif self.busy.setdefault((FEED_TIE, feed), route.sender) != route.sender:
            self.note(FEED_TIE, feed)
        number = self.joined.get(feed, 0)
        self.joined[feed] = number + 1
        place: Place = build(Place, (feed, number))
        return place

    # Falling due

    def site_of(self, message: Message, target: MessageTarget) -> Site:
        crowded = "wake" in self.points and self.is_crowded(message.route.to)
        ordered = message.place is not None
        fields = (target, self.now, message.sent_at, message.body, ordered, crowded, (), None)
        site: Site = build(Site, fields)
        return site

    def fall_due(self, message: Message) -> None:
        if self.withheld and _whole_of(message) in self.withheld:
            return self.intercept(message, None)
        target = None
        if message.stage == FRESH and (self.chooser or self.armed):
            target = target_of(message)
        elif message.stage == LATE and "wake" in self.points:
            target = target_of(message)._replace(form=LATE_FORM)
        if target is not None:
            target = self.address(target, message.body) if self.conversations else target
            if (self.chooser or target in self.armed) and self.strike(
                self.site_of(message, target), message
            ):
                return None
        self.travel(message)

    def travel(self, message: Message) -> None:
        """Carry a message through any cuts, and through its feed."""
        if self.cuts and (across := self._cuts_across(message)):
            route = message.route
            # A stream retransmits, so a cut only stalls it.
            if route.is_stream or not any(cut.loses for cut in across):
                return self.postpone(message, max(cut.until for cut in across))
            lost = (
                "lost",
                self.now,
                route.to,
                route.sender,
                message.body,
                message.cause,
                "cut off",
            )
            self.log.append(lost)
            self.lose(message)
        elif message.place is None:
            self._arrive(message)
        else:
            self._take_turn(message.place, message)

    def _cuts_across(self, message: Message) -> list[Cut]:
        self.cuts = tuple([cut for cut in self.cuts if cut.until > self.now])
        link = (message.route.sender, message.route.to)
        return [
            cut
            for cut in self.cuts
            if link in cut.links and (not cut.schemas or is_of(message.body, cut.schemas))
        ]

    def _take_turn(self, place: Place, message: Message | None) -> None:
        feed, number = place
        if not self.early and message is not None and self.passed.get(feed, 0) == number:
            self.passed[feed] = number + 1
            return self._arrive(message)
        self.early[place] = message
        if self.raced and message is not None:  # Those that a fault held up do not race.
            self.busy.pop((RACE, message.route.to), None)
        while (head := (feed, self.passed.get(feed, 0))) in self.early:
            self.passed[feed] = head[1] + 1
            if (arriving := self.early.pop(head)) is not None:
                self._arrive(arriving)

    def is_followed(self, message: Message, backlog: Iterable[Any] = ()) -> bool:
        """Whether more of its stream is here on this tick."""
        route = message.route
        return any(
            type(other) is Message
            and other.rank > message.rank
            and (other.route.sender, other.route.to) == (route.sender, route.to)
            and other.subject == message.subject
            and isinstance(other.body, Written)
            for other in chain(self.early.values(), map(named, self.due), backlog)
        )

    def joining(self, message: Message, backlog: Iterable[Any] = ()) -> Message:
        """Writes that a fault has brought together may be read at once, or one by one."""
        key = (JOINED.kind, message.route.to, message.subject)
        if isinstance(message.body, Written) and not (message.marking or key in self.busy):
            if message.route.to not in self.away and self.is_followed(message, backlog):
                self.busy[key] = None
                target = PointTarget(key[1], "join", str(key[2]), self.count(key))
                if self.vary(target, False, None) is None:
                    return message._replace(marking=JOINED)
        return message

    def _arrive(self, message: Message) -> None:
        route = message.route
        if route.is_stream and message.sent_at + route.latency < self.now:
            message = self.joining(message)
        self.deliver(message)
        if self.parked and message.stage != COPY:
            rank = message.rank
            overtaken = [
                other
                for other in self.parked
                if (other.route.sender, other.route.to) == (route.sender, route.to)
                and other.rank < rank
                and not other.due <= self.constants.heal < self.now
            ]
            ranks = {other.rank for other in overtaken}
            self.parked = tuple([other for other in self.parked if other.rank not in ranks])
            # Each follows its own successor, so a run of them comes out in reverse.
            for other in reversed(overtaken):
                self._arrive(other)

    # What a fault can do with a message, besides letting it travel

    def lose(self, message: Message) -> None:
        if message.place is not None:
            self._take_turn(message.place, None)

    def postpone(self, message: Message, tick: int) -> None:
        self.next_order()
        self.schedule(message._replace(due=self.ending(tick), stage=message.stage or LATE))

    def repeat(self, message: Message, tick: int) -> None:
        """Deliver a copy at `tick`, next after the original in the order of sending."""
        self.next_order()
        due = self.ending(tick)
        self.schedule(message._replace(rank=message.rank + 1, due=due, place=None, stage=COPY))

    def park(self, message: Message) -> None:
        """Hold it back until a later message on its link has arrived."""
        self.parked += (message,)

    def mark(self, message: Message, kind: str, amount: Any) -> None:
        """Let it travel, and leave the fault to the recipient's host."""
        self.travel(message._replace(marking=Marking(kind, amount)))

    def intercept(self, message: Message, instead: bytes | None) -> None:
        """Keep back each write of a protocol's message, and deliver other bytes or none."""
        self.withheld |= {_whole_of(message)}
        name, size = message.body.subject, len(message.body.payload)
        body = Withheld(name, size) if instead is None else Data(name, instead)
        self.travel(message._replace(body=body))

    def answer(self, message: Message, data: bytes) -> None:
        """Write to a stream on behalf of a message's recipient."""
        role, peer, name = message.route.to, message.route.sender, message.body.subject
        self.cause = len(self.log) - 1
        self._send_as_system(role, peer, Data(far_name(name) if role == peer else name, data))

    def _send_as_system(self, role: str, to: str, body: Any) -> None:
        away, watched, self.away, self.watched = self.away, self.watched, {}, frozenset()
        self.send(role, to, body)
        self.away, self.watched = away, watched

    def cut(self, cut: Cut) -> None:
        self.cuts += (cut._replace(until=self.ending(cut.until)),)

    def stranded(self) -> list[Intervention]:
        """What parked the messages that nothing overtook, or was about to when the world ended."""
        hits = {hit.target: hit for hit, _ in self.applied} if self.parked else {}
        return [
            hits[target_of(message)]
            for message in self.parked
            if self.ended is None
            or not any(
                (r.kind, r.role, r.peer) == ("send", message.route.sender, message.route.to)
                for r in self.log[message.cause + 1 :]
            )
        ]
