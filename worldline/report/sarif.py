"""Failures as SARIF 2.1.0, which code scanning shows beside the lines that they name."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from worldline import __version__
from worldline.model.sources import is_user_file
from worldline.report import summary
from worldline.report.explain.explanation import explanation_of
from worldline.search.results import Failure, Json


def _message(text: str) -> Json:
    """In SARIF, braces make a placeholder and brackets a link."""
    escapes = {"{": "{{", "}": "}}", "[": "\\[", "]": "\\]", "\\": "\\\\"}
    return {"text": text.translate(str.maketrans(escapes))}


class _Sources:
    """A line is known by its file's name alone. These are the files that it could be in."""

    def __init__(self, failure: Failure) -> None:
        runner = failure._run.runner
        loaded = (
            vars(module).get("__file__")
            for module in [*sys.modules.values()]
            if hasattr(module, "__dict__")
        )
        paths = {path for path in (*loaded, *runner.command_files()) if isinstance(path, str)}
        code = runner.scenario.function.__code__
        self._paths = sorted(filter(is_user_file, paths | {code.co_filename}))
        self.scenario = self._at(code.co_filename, code.co_firstlineno)

    def _at(self, path: str, line: int) -> Json:
        uri = quote(Path(os.path.relpath(path)).as_posix())
        return {
            "physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": line}}
        }

    def locate(self, place: str) -> Json | None:
        """None unless just one file has that name."""
        name, _, line = place.rpartition(":")
        paths = [path for path in self._paths if os.path.basename(path) == name]
        return self._at(paths[0], int(line)) if len(paths) == 1 else None


def _result(failure: Failure, replay: str) -> Json:
    explanation, sources = explanation_of(failure), _Sources(failure)
    steps = [(step, sources.locate(step["line"])) for step in explanation["steps"]]
    focus = (explanation["focus"] or {}).get("id")
    where = next((at for step, at in steps if step["id"] == focus and at), sources.scenario)
    flow = [
        {
            "location": (at or sources.scenario)
            | {"message": _message(f"At {step['time']}, {step['text']}")}
        }
        for step, at in steps
    ]
    text = "\n".join([*explanation["reason"], summary.cause(explanation), f"Replay: {replay}"])
    return {
        "ruleId": failure.invariant,
        "level": "error",
        "message": _message(text),
        "locations": [where],
        "codeFlows": [{"threadFlows": [{"locations": flow}]}] if flow else [],
    }


def sarif(failures: Sequence[Failure], replays: Sequence[str]) -> Json:
    rules = [{"id": name} for name in dict.fromkeys(failure.invariant for failure in failures)]
    driver = {"name": "Worldline", "version": __version__, "rules": rules}
    results = [_result(*pair) for pair in zip(failures, replays, strict=False)]
    return {"version": "2.1.0", "runs": [{"tool": {"driver": driver}, "results": results}]}
