"""What apps ask of the workspace, and what it answers."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Capability:
    handle: str
    holder: str
    workspace: str
    rights: frozenset[str]
    parent: str | None = None


@dataclass(frozen=True)
class Request:
    """`action` is a right: read, modify, create, delegate, revoke, snapshot or restore."""

    subject: str
    action: str
    handle: str
    workspace: str = "home"
    target: str = "notes"  # A path; or a handle to make or revoke; or a snapshot's name.
    data: str = ""  # What to write; or whom to delegate to.
    rights: frozenset[str] = frozenset()
    batch: str | None = None  # The one that it is a step of.


@dataclass(frozen=True)
class Begin:
    subject: str


@dataclass(frozen=True)
class End:
    subject: str
    steps: int  # How many were sent.


@dataclass(frozen=True)
class Allowed:
    subject: str
    caller: str
    head: str  # Of the audit log, which must extend it for ever after.
    result: str = ""


@dataclass(frozen=True)
class Refused:
    subject: str
    caller: str
    head: str
    reason: str
