"""Finds a transaction that a setup left open, from PostgreSQL's log.

The server logs a line after each statement, with the id of the session's transaction. The id is 0
unless a transaction is still open and has written something.
"""

from __future__ import annotations

import re
from collections.abc import Callable

from worldline.model.errors import InputError

LOG_OPTIONS = {"log_duration": "on", "log_line_prefix": "%q[%p %x] "}
_LINE = re.compile(r"^\[(\d+) (\d+)\] (LOG|ERROR|FATAL): ", re.M)


def check_none_left_open(log: str, ask: Callable[[str], str]) -> None:
    """Raise InputError if a session wrote, and then sent neither COMMIT nor ROLLBACK."""
    lines = _LINE.findall(log)
    last = {session: (int(transaction), level) for session, transaction, level in lines}
    for transaction, level in last.values():
        if not transaction or level != "LOG":  # A client knows of a statement that failed.
            continue
        # A prepared statement outside any BEGIN is logged just before it is committed.
        if ask(f"select txid_status({transaction})") != "committed":
            raise InputError(
                "its setup left a transaction open, so what that wrote is lost. End each BEGIN "
                "with COMMIT. In a function, call commit() before the connection closes."
            )
