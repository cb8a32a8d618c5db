import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from hypothesis import settings

from worldline.hosts.servers.host import kind_of
from worldline.model.errors import InputError

pytest_plugins = ["pytester"]
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parents[1]
GIT_IDENTITY = {
    f"GIT_{who}_{key}": value
    for who in ("AUTHOR", "COMMITTER")
    for key, value in (("NAME", "Test"), ("EMAIL", "test@example.invalid"))
}


def run_cli(folder, *arguments, env=None):
    done = subprocess.run(
        [sys.executable, "-P", "-m", "worldline", *map(str, arguments)],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(ROOT)} | (env or {}),
        capture_output=True,
        text=True,
        check=False,
    )
    assert "Traceback" not in done.stderr, done.stderr
    done.json = json.loads(done.stdout) if "--json" in arguments else None
    return done


@pytest.fixture
def cli(tmp_path):
    return lambda *arguments, env=None: run_cli(tmp_path, *arguments, env=env)


@pytest.fixture
def write(tmp_path):
    """Writes a file in the test's folder. Python gets the usual imports, on two lines."""

    def write(name, text):
        head = "from dataclasses import dataclass\nimport worldline as wl\n" * name.endswith(".py")
        (tmp_path / name).write_text(head + textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return str(tmp_path / name)

    return write


def need_servers():
    """Skip the test where a server is missing, except in CI."""
    try:
        for find in (kind_of("postgres").program, kind_of("redis").program):
            find()
    except InputError as missing:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(missing))
