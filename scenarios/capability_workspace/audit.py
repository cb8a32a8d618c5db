"""The workspace's audit log: hash-chained JSON lines, from which its state can be rebuilt.

A `reserve` record holds a request. One later record settles it, by naming it among its `entries`.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import networkx as nx

GENESIS = "0" * 64
TYPES = ("reserve", "commit", "rollback", "grant", "revoke", "snapshot", "restore")


class Tampered(Exception):
    pass


@dataclass
class AuditLog:
    lines: list[str] = field(default_factory=list)
    head: str = GENESIS

    def append(self, kind: str, **fields: Any) -> int:
        line = json.dumps({"type": kind, "previous": self.head, **fields}, sort_keys=True)
        self.lines.append(line)
        self.head = hashlib.sha256(line.encode()).hexdigest()
        return len(self.lines) - 1

    def dump(self) -> str:
        return "".join(line + "\n" for line in self.lines)

    @classmethod
    def reopen(cls, text: str, head: str) -> "AuditLog":
        """`head` is kept apart from the log. Without it, a log cut short would still chain."""
        log = cls()
        for position, line in enumerate(text.splitlines()):
            try:
                record = json.loads(line)
                chained = record.pop("previous") == log.head and record["type"] in TYPES
                log.append(record.pop("type"), **record)
            except (ValueError, KeyError, TypeError, AttributeError):
                chained = False
            if not chained or log.lines[-1] != line:
                raise Tampered(f"record {position} is not the one that was written there")
        if log.head != head:
            raise Tampered("the log does not end where it did")
        return log

    @classmethod
    def on_disk(cls, disk: Mapping[Any, Any]) -> "AuditLog":
        """Line N is under the key N. It counts once `head`, which is written next, takes it in."""
        length, head = disk.get("head", (0, GENESIS))
        return cls.reopen("\n".join(disk.get(position, "") for position in range(length)), head)

    def records(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.lines]

    def authority(self) -> "nx.DiGraph[str]":
        """The live capabilities, each under the one that it was delegated from."""
        graph: nx.DiGraph[str] = nx.DiGraph()
        for record in self.records():
            if record["type"] == "grant":
                label = f"{record['handle']}: {record['holder']} may {', '.join(record['rights'])}"
                graph.add_node(record["handle"], label=label)
                if record["parent"] is not None:
                    graph.add_edge(record["parent"], record["handle"])
            elif record["type"] == "revoke" and record["handle"] in graph:
                graph.remove_nodes_from(
                    {record["handle"], *nx.descendants(graph, record["handle"])}
                )
        return graph

    def show_authority(self) -> str:
        return "\n".join(nx.generate_network_text(self.authority()))

    def outcomes(self) -> list[tuple[dict[str, Any], dict[str, Any]]]:
        """Each request with the record that settled it, in the order in which they were settled."""
        records = self.records()
        return [(records[entry], end) for end in records for entry in end.get("entries", ())]

    def inspect(self, app: str) -> str:
        """What an app holds and from whom, what it has lost, and what it was refused."""
        grants = {r["handle"]: r for r in self.records() if r["type"] == "grant"}
        live, lines = self.authority(), []
        for handle, grant in grants.items():
            if grant["holder"] == app:
                parent = grants.get(grant["parent"])
                giver = f"{parent['holder']}, under {parent['handle']}" if parent else "the owner"
                verb, rights = "holds" if handle in live else "lost", ", ".join(grant["rights"])
                lines.append(f"{verb} {handle} ({rights}) from {giver}")
        lines += [
            f"refused: {asked['action']} {asked['target']} with {asked['handle']} ({end['reason']})"
            for asked, end in self.outcomes()
            if asked["app"] == app and end["type"] == "rollback"
        ]
        return "\n".join(lines) or f"the log has nothing on {app}"
