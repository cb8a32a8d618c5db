"""How one crash of a process goes. In a schedule file, its fields are in the crash's own entry."""

from __future__ import annotations

from worldline.faults._points import PointFault, as_point
from worldline.model.actions import END, KILL, POWER, RESET, SILENCE, Aftermath
from worldline.model.entries import Entry, JsonEntry
from worldline.model.file_trees import LOST
from worldline.model.targets import Amount, Site, Target

_PEERS = {END: "a clean end", RESET: "a reset", SILENCE: "silence"}
_MAX_NAMED = 4


class CrashAftermath(PointFault):
    kind = "aftermath"
    is_free = True

    @classmethod
    def is_offered(cls, site: Site, amount: Amount) -> bool:
        return any(variant[0] == amount[0] for variant in (site.usual, *site.variants))

    @classmethod
    def read_amount(cls, entry: Entry, target: Target) -> Amount:
        how = entry.text("how")
        if how not in (KILL, POWER):
            raise entry.wrong("how", '"kill" or "power"')
        peers = entry.text("peers") if "peers" in entry else END if how == KILL else SILENCE
        if peers not in _PEERS:
            raise entry.wrong("peers", '"end", "reset" or "silence"')
        keeps = entry.texts("keeps") if "keeps" in entry else None
        return how, peers, keeps

    @classmethod
    def write_amount(cls, amount: Amount) -> JsonEntry:
        how, peers, keeps = Aftermath(*amount)
        return {"how": how, "peers": peers} | ({} if keeps is None else {"keeps": list(keeps)})

    @classmethod
    def words(cls, target: Target, amount: Amount, unit: str) -> str:
        target = as_point(target)
        how, peers, keeps = Aftermath(*amount)
        if how == KILL and keeps:
            return f"{target.role} is killed inside a write, which leaves only {keeps[0]}"
        if how == KILL:
            return f"{target.role} is killed: all that it wrote is kept, and its sockets are closed"
        words = f"{target.role} loses power: its peers see {_PEERS[peers]}"
        if keeps is not None:
            kept = [name for name in keeps if not name.endswith(LOST)]
            lost = [name.removesuffix(LOST) for name in keeps if name.endswith(LOST)]
            words += f", and of what was not synced it keeps {_listed(kept) or 'nothing'}"
            words += f", and loses {_listed(lost)}" if lost else ""
        return words


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    return ", ".join(names[:_MAX_NAMED]) + more
