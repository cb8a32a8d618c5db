"""What the vehicles of a convoy tell each other."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LinkStatus:
    subject: str
    up: bool


@dataclass(frozen=True)
class Position:
    metres: int


@dataclass(frozen=True)
class Manoeuvre:
    subject: str
    fall_back: bool
