"""Run an ordinary `worldline explore` on a commit.

The commit's code shares that process and could fake its answer, so a policy may distrust it.
"""

from __future__ import annotations

import json
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from worldline.attest.codec import MAX_MESSAGE_BYTES
from worldline.attest.sandbox import Start
from worldline.model.scratch import disk_root
from worldline.model.verdicts import FAIL, PASS, PROVED, UNKNOWN

MAX_SECONDS = 3_600


class Answer(NamedTuple):
    verdict: str
    detail: str = ""
    is_proof: bool = False


@contextmanager
def exploring(start: Start, tree: Path, spec: str, branches: int) -> Iterator[Callable[[], Answer]]:
    """Start the search in the background, and yield a function that waits for its answer."""
    command, env = start
    with tempfile.TemporaryDirectory(dir=disk_root()) as out, tempfile.TemporaryFile() as answer:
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
            yield partial(_read_answer, process, answer)
        finally:
            process.kill()
            process.wait()


def _read_answer(process: subprocess.Popen[bytes], answer: IO[bytes]) -> Answer:
    try:
        process.wait(MAX_SECONDS)
        answer.seek(0)
        result = json.loads(answer.read(MAX_MESSAGE_BYTES))
        if result.get("verdict") == PASS:
            return Answer(PASS, is_proof=result["evidence"] == PROVED)
        problems = [*result.get("failures", ()), *result.get("unknown", ())]
        detail = "; ".join(f"{each['invariant']}: {each['reason']}" for each in problems)
        verdict = FAIL if result.get("verdict") == FAIL else UNKNOWN
        return Answer(verdict, (detail or str(result.get("error")))[:500])
    except (subprocess.TimeoutExpired, ValueError, AttributeError, KeyError, TypeError):
        return Answer(UNKNOWN, "`worldline explore` gave no answer on the commit")
