"""From a Procfile and some requests to a verdict, on applications that others wrote.

    python -m experiments.applications FOLDER [NAME ...]

Each is installed in FOLDER, unless it is there already. Beside this file is how each is deployed.
"""

import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from experiments.common import record

HERE = Path(__file__).parent
PACKAGES = {
    "ara": "ara[server]==1.8.0 psycopg2-binary gunicorn",  # Django
    "cashu": "cashu==0.20.2 marshmallow<4 limits<4",  # FastAPI
    "ihatemoney": "ihatemoney==7.2.1 psycopg2-binary",  # Flask
}


def record_in_browser(work: Path, env: dict[str, str]) -> str:
    """Run I Hate Money on this machine, and return the HAR file of a session with it."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    env = env | {"DATABASE_URL": f"sqlite:///{work}/real.db"}
    env |= {"IHATEMONEY_SETTINGS_FILE_PATH": f"{work}/deployment.cfg"}
    line = f"-m flask --app ihatemoney.wsgi:application run --port {port}".split()
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, *line], env=env, stderr=pipe, text=True) as server:
        try:
            assert server.stderr is not None and any("Running on" in x for x in server.stderr)
            words = [sys.executable, "record.py", f"http://127.0.0.1:{port}", "session.har"]
            subprocess.run(words, cwd=work, check=True)
        finally:
            server.kill()
    return "session.har"


def row(name: str, folder: Path) -> dict[str, Any]:
    libraries, work = folder / name / "lib", folder / name / "work"
    if not libraries.exists():
        install = [sys.executable, "-m", "pip", "install", "-q", "--target", str(libraries)]
        subprocess.run([*install, *PACKAGES[name].split()], check=True)
    shutil.rmtree(work, ignore_errors=True)
    shutil.copytree(HERE / name, work)
    (work / "env").rename(work / ".env")
    path = f"{libraries}/bin{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PYTHONPATH": str(libraries), "PATH": path, "PWD": str(work)}
    requests = record_in_browser(work, env) if name == "ihatemoney" else "requests.http"

    def run(line: str) -> Any:
        words = [sys.executable, "-m", *shlex.split(line), "--json"]
        return json.loads(subprocess.run(words, cwd=work, env=env, stdout=subprocess.PIPE).stdout)

    started = time.perf_counter()
    result = run(run(f"worldline new checks --from Procfile --requests {requests}")["command"])
    return {
        "seconds": round(time.perf_counter() - started),
        "verdict": result["verdict"],
        "branches": result["branches"],
        "failures": [[each["case"], *each["reason"].splitlines()] for each in result["failures"]],
    }


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    record("applications", {name: row(name, folder) for name in sys.argv[2:] or PACKAGES})
