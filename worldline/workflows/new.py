"""`worldline new`: write a small scenario folder to start from."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path

from worldline.model.errors import InputError
from worldline.model.files import write_atomic


def new_folder(name: str) -> Path:
    """Check that a scenario can be written there."""
    folder = Path(name)
    if not re.fullmatch(r"[^\W\d][\w-]*", folder.name):
        raise InputError(
            f"{name!r} cannot name a scenario. Use letters, digits, - and _, as in my_service."
        )
    if os.path.lexists(folder) and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(f"{name} exists. Choose another name.")
    return folder


def scaffold(name: str, service: bool = False) -> list[str]:
    folder, written = new_folder(name), []
    templates = Path(__file__).with_name("template") / ("service" if service else "")
    for template in sorted(templates.glob("*.txt")):
        path = folder / template.stem.replace("NAME", folder.name.replace("-", "_"))
        text = template.read_text(encoding="utf-8")
        write_atomic(
            path, text.replace('"FOLDER"', json.dumps(folder.as_posix(), ensure_ascii=False))
        )
        written.append(str(path))
    return written
