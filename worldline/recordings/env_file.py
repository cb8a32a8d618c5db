"""Read a `.env` file."""

from __future__ import annotations

import io
import os

from worldline.model.errors import InputError
from worldline.model.files import PathLike, read_text


def read_env(path: PathLike) -> dict[str, str]:
    """The variables that a `.env` file sets."""
    from dotenv import dotenv_values, parser

    text = read_text(path, ".env file")
    for binding in parser.parse_stream(io.StringIO(text)):
        if binding.error:
            blank = len(binding.original.string) - len(binding.original.string.lstrip("\n"))
            line = binding.original.line + blank
            raise InputError(f"{os.fspath(path)}:{line}: this is not NAME=value. Check its quotes.")
    values = dotenv_values(stream=io.StringIO(text))
    return {name: value for name, value in values.items() if value is not None}
