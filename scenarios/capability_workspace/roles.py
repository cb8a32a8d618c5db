"""The workspace and its apps. Each `guard_` method is one check; `missing` takes one out."""

from dataclasses import dataclass, field
from typing import Any

import worldline as wl

from .audit import AuditLog
from .events import Allowed, Begin, Capability, End, Refused, Request

BATCH_TIMEOUT = 8

Files = dict[tuple[str, str], str]  # (workspace, path): content


@dataclass
class Batch:
    app: str
    before: Files
    steps: list[tuple[int, Allowed]] = field(default_factory=list)  # With each reserved entry.
    refused: bool = False


@dataclass
class Workspace:
    manifests: dict[str, frozenset[str]]
    files: Files
    roots: tuple[Capability, ...]
    missing: str | None = None
    capabilities: dict[str, Capability] = field(default_factory=dict)
    revoked: set[str] = field(default_factory=set)
    snapshots: dict[tuple[str, str], Files] = field(default_factory=dict)
    log: AuditLog = field(default_factory=AuditLog)
    batch: Batch | None = None
    waiting: list[tuple[str, Any]] = field(default_factory=list)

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
        exists = (request.workspace, request.target) in self.files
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

    def guard_whole_batch(self, batch: Batch) -> bool:
        return not batch.refused

    def guard_batch_in_time(self, waited: int) -> bool:
        return waited < BATCH_TIMEOUT

    def passes(self, guard: str, *arguments: Any) -> bool:
        return guard == self.missing or bool(getattr(self, f"guard_{guard}")(*arguments))

    def on_start(self, ctx: wl.Context) -> None:
        for capability in self.roots:
            self.grant(capability)

    def on_message(self, ctx: wl.Context, body: Request | Begin | End) -> None:
        self.serve(ctx, ctx.sender, body)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        """An app that crashes in mid-batch must not hold the others up."""
        if not self.passes("batch_in_time", BATCH_TIMEOUT):
            self.close_batch(ctx, keep=False)

    def serve(self, ctx: wl.Context, app: str, body: Request | Begin | End) -> None:
        if self.batch is not None and self.batch.app != app:
            self.waiting.append((app, body))
        elif isinstance(body, Begin):
            self.batch = self.batch or Batch(app, dict(self.files))
            ctx.set_timer("batch", after=BATCH_TIMEOUT)
        elif isinstance(body, End):
            self.close_batch(
                ctx, keep=self.batch is not None and self.passes("whole_batch", self.batch)
            )
        else:
            self.request(ctx, app, body)

    def request(self, ctx: wl.Context, app: str, request: Request) -> None:
        entry = self.log.append("reserve", app=app, action=request.action, target=request.target)
        reason = self.refusal(app, request)
        if reason is not None:
            self.log.append("rollback", entry=entry)
            ctx.decide(Refused(request.subject, app, reason))
            if self.batch is not None:
                self.batch.refused = True
            return
        allowed = Allowed(request.subject, app, self.perform(request))
        if self.batch is None:
            self.log.append("commit", entry=entry)
            ctx.decide(allowed)
        else:
            self.batch.steps.append((entry, allowed))

    def refusal(self, app: str, request: Request) -> str | None:
        held = self.capabilities.get(request.handle)
        if held is None:
            return "no such handle"
        if self.batch is not None and request.action not in ("read", "modify", "create"):
            return "a batch holds only file actions"
        return next((g for g in REQUEST_GUARDS if not self.passes(g, app, request, held)), None)

    def perform(self, request: Request) -> str:
        key = (request.workspace, request.target)
        if request.action == "read":
            return self.files.get(key, "")
        if request.action in ("modify", "create"):
            self.files[key] = request.data
        elif request.action == "delegate":
            self.grant(
                Capability(
                    request.target, request.data, request.workspace, request.rights, request.handle
                )
            )
        elif request.action == "revoke":
            self.revoked.add(request.target)
            self.log.append("revoke", handle=request.target)
        elif request.action == "snapshot":
            self.snapshots[key] = {k: v for k, v in self.files.items() if k[0] == request.workspace}
            self.log.append("snapshot", name=request.target)
        elif key in self.snapshots:  # Only files come back. A revoked capability stays revoked.
            others = {k: v for k, v in self.files.items() if k[0] != request.workspace}
            self.files = others | self.snapshots[key]
            self.log.append("restore", name=request.target)
        return ""

    def grant(self, new: Capability) -> None:
        self.capabilities[new.handle] = new
        rights = sorted(new.rights)
        self.log.append(
            "grant", handle=new.handle, holder=new.holder, rights=rights, parent=new.parent
        )

    def close_batch(self, ctx: wl.Context, keep: bool) -> None:
        batch, self.batch = self.batch, None
        if batch is None:
            return
        ctx.cancel_timer("batch")
        self.files = self.files if keep else batch.before
        for entry, allowed in batch.steps:
            self.log.append("commit" if keep else "rollback", entry=entry)
            ctx.decide(allowed if keep else Refused(allowed.subject, batch.app, "rolled back"))
        waiting, self.waiting = self.waiting, []
        for app, body in waiting:
            self.serve(ctx, app, body)


REQUEST_GUARDS = (
    "ancestors", "unrevoked", "holder", "manifest", "workspace", "right", "exists", "narrows",
    "new_handle", "own_descendant",
)  # fmt: skip
GUARDS = (*REQUEST_GUARDS, "whole_batch", "batch_in_time")


class App:
    """Sends on whatever its user does."""

    def on_message(self, ctx: wl.Context, body: object) -> None:
        ctx.send("workspace", body)
