"""`worldline explore` itself, on a commit. The commit's code shares its process, and could lie."""

from __future__ import annotations

import json
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from worldline.attest.sandbox import Start
from worldline.attest.wire import MAX_MESSAGE_BYTES
from worldline.model.verdicts import FAIL, PASS, PROVED, UNKNOWN

CODE = "from worldline.cli.main import main; main()"
MAX_SECONDS = 3_600


class Said(NamedTuple):
    verdict: str
    detail: str = ""
    is_proof: bool = False


@contextmanager
def exploring(start: Start, tree: Path, spec: str, branches: int) -> Iterator[Callable[[], Said]]:
    """Starts it beside the caller's own work. Gives a function that waits for what it says."""
    command, env = start
    with tempfile.TemporaryDirectory() as out, tempfile.TemporaryFile() as answer:
        words = ["explore", spec, f"--branches={branches}", "--json", "--fresh", "--out", out]
        process = subprocess.Popen(
            [*command, *words],
            env=env,
            cwd=tree,
            stdin=subprocess.DEVNULL,
            stdout=answer,
            stderr=subprocess.DEVNULL,
        )
        try:
            yield partial(_said, process, answer)
        finally:
            process.kill()
            process.wait()


def _said(process: subprocess.Popen[bytes], answer: IO[bytes]) -> Said:
    try:
        process.wait(MAX_SECONDS)
        answer.seek(0)
        result = json.loads(answer.read(MAX_MESSAGE_BYTES))
        if result.get("verdict") == PASS:
            return Said(PASS, is_proof=result["evidence"] == PROVED)
        told = [*result.get("failures", ()), *result.get("unknown", ())]
        detail = "; ".join(f"{each['invariant']}: {each['reason']}" for each in told)
        verdict = FAIL if result.get("verdict") == FAIL else UNKNOWN
        return Said(verdict, (detail or str(result.get("error")))[:500])
    except (subprocess.TimeoutExpired, ValueError, AttributeError, KeyError, TypeError):
        return Said(UNKNOWN, "`worldline explore` gave no answer on the commit")
