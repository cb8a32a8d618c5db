"""How one crash of a process goes. In a schedule file, its fields are in the crash's own entry."""

from __future__ import annotations

from typing import Any

from worldline.faults._points import PointFault
from worldline.kernel.systems import END, KILL, POWER, RESET, SILENCE, Outcome
from worldline.model.entries import Entry
from worldline.model.targets import PointTarget, Site

_PEERS = {END: "a clean end", RESET: "a reset", SILENCE: "silence"}


class Aftermath(PointFault):
    kind = "aftermath"
    is_free = True

    @classmethod
    def is_offered(cls, site: Site, amount: Any) -> bool:
        return any(variant[0] == amount[0] for variant in (site.usual, *site.variants))

    @classmethod
    def read_amount(cls, entry: Entry, target: Any) -> Any:
        how = entry.text("how")
        if how not in (KILL, POWER):
            raise entry.wrong("how", '"kill" or "power"')
        peers = entry.text("peers") if "peers" in entry else END if how == KILL else SILENCE
        if peers not in _PEERS:
            raise entry.wrong("peers", '"end", "reset" or "silence"')
        keeps = entry.texts("keeps") if how == POWER and "keeps" in entry else None
        return how, peers, keeps

    @classmethod
    def write_amount(cls, amount: Any) -> dict[str, Any]:
        how, peers, keeps = Outcome(*amount)
        return {"how": how, "peers": peers} | ({} if keeps is None else {"keeps": list(keeps)})

    @classmethod
    def words(cls, target: PointTarget, amount: Any, unit: str) -> str:
        how, peers, keeps = Outcome(*amount)
        if how == KILL:
            return f"{target.role} is killed: all that it wrote is kept, and its sockets are closed"
        disk = ""
        if keeps is not None:
            more = f" and {len(keeps) - 4} more" * (len(keeps) > 4)
            disk = (
                f", and of what was not synced it keeps {', '.join(keeps[:4]) or 'nothing'}{more}"
            )
        return f"{target.role} loses power: its peers see {_PEERS[peers]}{disk}"
