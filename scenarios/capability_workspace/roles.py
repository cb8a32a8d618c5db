"""The workspace and its apps. Each `guard_` method is one check; `missing` takes one out."""

from dataclasses import dataclass, field
from typing import Any

import worldline as wl

from .audit import AuditLog
from .events import Allowed, Begin, Capability, End, Refused, Request

BATCH_TIMEOUT = 8
FILE_ACTIONS = ("read", "modify", "create")

Files = dict[tuple[str, str], str]  # (workspace, path): content


@dataclass
class Batch:
    app: str
    name: str
    files: Files  # As its steps leave them.
    steps: list[tuple[int, Request, str]] = field(default_factory=list)  # Entry, request, result.


@dataclass
class Workspace:
    """Its state changes only in `apply`, so that a restart rebuilds it by reading the log."""

    manifests: dict[str, frozenset[str]]
    files: Files
    roots: tuple[Capability, ...]
    missing: str | None = None
    capabilities: dict[str, Capability] = field(default_factory=dict)
    revoked: set[str] = field(default_factory=set)
    snapshots: dict[tuple[str, str], Files] = field(default_factory=dict)
    log: AuditLog = field(default_factory=AuditLog)
    saved: int = 0  # How many of the log's lines are on disk.
    reserved: dict[int, dict[str, Any]] = field(default_factory=dict)  # And not yet settled.
    batch: Batch | None = None
    waiting: list[tuple[str, Any]] = field(default_factory=list)

    def visible(self) -> Files:
        return self.files if self.batch is None else self.batch.files

    def ancestors(self, handle: str) -> list[str]:
        parent = self.capabilities[handle].parent
        return [] if parent is None else [parent, *self.ancestors(parent)]

    def guard_holder(self, app: str, request: Request, held: Capability) -> bool:
        return held.holder == app

    def guard_manifest(self, app: str, request: Request, held: Capability) -> bool:
        return request.action in self.manifests.get(app, ())

    def guard_unrevoked(self, app: str, request: Request, held: Capability) -> bool:
        return held.handle not in self.revoked

    def guard_ancestors(self, app: str, request: Request, held: Capability) -> bool:
        return self.revoked.isdisjoint(self.ancestors(held.handle))

    def guard_workspace(self, app: str, request: Request, held: Capability) -> bool:
        return held.workspace == request.workspace

    def guard_right(self, app: str, request: Request, held: Capability) -> bool:
        return request.action in held.rights

    def guard_exists(self, app: str, request: Request, held: Capability) -> bool:
        exists = (request.workspace, request.target) in self.visible()
        return {"modify": exists, "create": not exists}.get(request.action, True)

    def guard_narrows(self, app: str, request: Request, held: Capability) -> bool:
        return request.action != "delegate" or request.rights <= held.rights

    def guard_new_handle(self, app: str, request: Request, held: Capability) -> bool:
        return request.action != "delegate" or request.target not in self.capabilities

    def guard_own_descendant(self, app: str, request: Request, held: Capability) -> bool:
        known = request.target in self.capabilities
        return request.action != "revoke" or (
            known and held.handle in self.ancestors(request.target)
        )

    def guard_whole_batch(self, batch: Batch, sent: int) -> bool:
        return len(batch.steps) == sent

    def guard_batch_in_time(self, waited: int) -> bool:
        return waited < BATCH_TIMEOUT

    def passes(self, guard: str, *arguments: Any) -> bool:
        return guard == self.missing or bool(getattr(self, f"guard_{guard}")(*arguments))

    # The log

    def on_start(self, ctx: wl.Context) -> None:
        """It is also what a restart runs."""
        self.log = AuditLog.on_disk(ctx.disk)
        self.saved = len(self.log.lines)
        for entry, record in enumerate(self.log.records()):
            self.apply(entry, record)
        if self.reserved:
            self.record(ctx, "rollback", entries=[*self.reserved], reason="a crash")
        for root in self.roots:
            if root.handle not in self.capabilities:
                self.record(ctx, "grant", **described(root))

    def record(self, ctx: wl.Context, kind: str, **fields: Any) -> int:
        entry = self.log.append(kind, **fields)
        self.make_durable(ctx)
        self.apply(entry, {"type": kind, **fields})
        return entry

    def make_durable(self, ctx: wl.Context) -> None:
        self.flush(ctx)

    def flush(self, ctx: wl.Context) -> None:
        for position in range(self.saved, len(self.log.lines)):
            ctx.disk[position] = self.log.lines[position]
        self.saved = len(self.log.lines)
        ctx.disk["head"] = (self.saved, self.log.head)

    def apply(self, entry: int, record: dict[str, Any]) -> None:
        kind, asked = record["type"], [self.reserved.pop(n) for n in record.get("entries", ())]
        if kind == "reserve":
            self.reserved[entry] = record
        elif kind == "commit":
            writes = (request for request in asked if request["action"] != "read")
            self.files = self.files | {(w["workspace"], w["target"]): w["data"] for w in writes}
        elif kind == "grant":
            handle, holder, rights = record["handle"], record["holder"], frozenset(record["rights"])
            self.capabilities[handle] = Capability(
                handle, holder, record["workspace"], rights, record["parent"]
            )
        elif kind == "revoke":
            self.revoked.add(record["handle"])
        elif kind == "snapshot":
            key = (asked[0]["workspace"], record["name"])
            self.snapshots[key] = {k: v for k, v in self.files.items() if k[0] == key[0]}
        elif kind == "restore":  # Only files come back. A revoked capability stays revoked.
            key = (asked[0]["workspace"], record["name"])
            others = {k: v for k, v in self.files.items() if k[0] != key[0]}
            self.files = others | self.snapshots[key]

    # Requests

    def on_message(self, ctx: wl.Context, body: Request | Begin | End) -> None:
        self.serve(ctx, ctx.sender, body)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        """An app that crashes in mid-batch must not hold the others up."""
        if not self.passes("batch_in_time", BATCH_TIMEOUT):
            self.close_batch(ctx, keep=False)

    def serve(self, ctx: wl.Context, app: str, body: Request | Begin | End) -> None:
        batch = self.batch
        if batch is not None and batch.app != app:
            self.waiting.append((app, body))
        elif isinstance(body, Begin):
            self.batch = batch or Batch(app, body.subject, dict(self.files))
            ctx.set_timer("batch", after=BATCH_TIMEOUT)
        elif isinstance(body, End):
            self.close_batch(
                ctx, batch is not None and self.passes("whole_batch", batch, body.steps)
            )
        else:
            self.request(ctx, app, body)

    def request(self, ctx: wl.Context, app: str, request: Request) -> None:
        entry = self.record(ctx, "reserve", app=app, **described(request))
        key = (request.workspace, request.target)
        result = self.visible().get(key, "") if request.action == "read" else ""
        if (reason := self.refusal(app, request)) is not None:
            self.record(ctx, "rollback", entries=[entry], reason=reason)
            ctx.decide(Refused(request.subject, app, self.log.head, reason))
        elif self.batch is not None:
            self.batch.steps.append((entry, request, result))
            if request.action != "read":
                self.batch.files[key] = request.data
        else:
            kind, fields = settlement(request)
            self.record(ctx, kind, entries=[entry], **fields)
            ctx.decide(Allowed(request.subject, app, self.log.head, result))

    def refusal(self, app: str, request: Request) -> str | None:
        held = self.capabilities.get(request.handle)
        if held is None:
            return "no such handle"
        if request.batch != (self.batch and self.batch.name):
            return "its batch is not the open one"
        if self.batch is not None and request.action not in FILE_ACTIONS:
            return "a batch holds only file actions"
        is_known = (request.workspace, request.target) in self.snapshots
        failed = (guard for guard in REQUEST_GUARDS if not self.passes(guard, app, request, held))
        if (guard := next(failed, None)) is not None:
            return REQUEST_GUARDS[guard]
        return "no such snapshot" if request.action == "restore" and not is_known else None

    def close_batch(self, ctx: wl.Context, keep: bool) -> None:
        batch, self.batch = self.batch, None
        if batch is None:
            return
        ctx.cancel_timer("batch")
        # One record settles every step, so that no crash can leave some of them done.
        entries, reason = [entry for entry, _, _ in batch.steps], "its batch was not whole"
        if keep:
            self.record(ctx, "commit", entries=entries)
        else:
            self.record(ctx, "rollback", entries=entries, reason=reason)
        for _, request, result in batch.steps:
            said = request.subject, batch.app, self.log.head
            ctx.decide(Allowed(*said, result) if keep else Refused(*said, reason))
        waiting, self.waiting = self.waiting, []
        for app, body in waiting:
            self.serve(ctx, app, body)


class GroupCommit(Workspace):
    """To save on writes it flushes its log every few ticks, and answers in the meantime."""

    def make_durable(self, ctx: wl.Context) -> None:
        if len(self.log.lines) == self.saved + 1:
            ctx.set_timer("flush", after=3)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        if name == "flush":
            self.flush(ctx)
        else:
            super().on_timer(ctx, name)


def described(body: Capability | Request) -> dict[str, Any]:
    return vars(body) | {"rights": sorted(body.rights)}


def settlement(request: Request) -> tuple[str, dict[str, Any]]:
    """The type and the fields of the record that carries a request out."""
    if request.action in FILE_ACTIONS:
        return "commit", {}
    if request.action == "delegate":
        handle, holder = request.target, request.data
        new = Capability(handle, holder, request.workspace, request.rights, request.handle)
        return "grant", described(new)
    return request.action, {"handle" if request.action == "revoke" else "name": request.target}


REQUEST_GUARDS = {
    "ancestors": "what it came from is revoked",
    "unrevoked": "it is revoked",
    "holder": "it is another's handle",
    "manifest": "beyond the manifest",
    "workspace": "it is for another workspace",
    "right": "the handle lacks that right",
    "exists": "the file is there already, or is missing",
    "narrows": "it would widen the rights",
    "new_handle": "that name is taken",
    "own_descendant": "it was not delegated from this handle",
}
GUARDS = (*REQUEST_GUARDS, "whole_batch", "batch_in_time")


class App:
    """Sends on whatever its user does."""

    def on_message(self, ctx: wl.Context, body: object) -> None:
        ctx.send("workspace", body)
