"""What the radar, the patrol and the duty officer say to each other."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Report:
    subject: str
    status: str  # "hostile" or "benign"


@dataclass(frozen=True)
class Escalate:
    subject: str


@dataclass(frozen=True)
class Monitor:
    subject: str
