"""Locks as leases: a resource, an owner, a rising token and an expiry."""

from dataclasses import dataclass, field

TERM = 10


@dataclass(frozen=True)
class Lease:
    resource: str
    owner: str
    token: int
    expires: int


@dataclass
class Locks:
    held: dict[str, Lease] = field(default_factory=dict)
    token: int = 0

    def guard_free(self, resource: str, now: int) -> bool:
        return resource not in self.held or now >= self.held[resource].expires

    def guard_current(self, lease: Lease) -> bool:
        return self.held.get(lease.resource) == lease

    def guard_unexpired(self, lease: Lease, now: int) -> bool:
        return lease.resource in self.held and now < self.held[lease.resource].expires

    def acquire(self, resource: str, owner: str, now: int) -> Lease | None:
        if not self.guard_free(resource, now):
            return None
        self.token += 1
        self.held[resource] = Lease(resource, owner, self.token, now + TERM)
        return self.held[resource]

    def commit(self, lease: Lease, now: int) -> bool:
        return self.guard_current(lease) and self.guard_unexpired(lease, now)

    def release(self, lease: Lease, now: int) -> bool:
        valid = self.commit(lease, now)
        if valid:
            self.held.pop(lease.resource, None)
        return valid
