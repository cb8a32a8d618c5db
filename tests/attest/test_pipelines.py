"""Each pipeline's own steps, with each job in a clone made as its service makes one."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import yaml
from conftest import ROOT
from test_gate import BANK, POLICY, REGRESSION, Team, bank

PIPELINES = ROOT / "worldline/attest/pipelines"
JOBS = ("recompute", "seal", "gate")
REFS = {"github": "refs/pull/1/head", "gitlab": "refs/merge-requests/1/head"}


def shell(script, folder, env=None):
    return subprocess.run(["bash", "-ec", script], cwd=folder, env=env, check=False).returncode


class Service:
    """The candidate is on no branch of the server, as when it comes from a fork."""

    def __init__(self, name, team):
        self.name, self.team, self.runs = name, team, 0
        self.pipeline = yaml.safe_load((PIPELINES / f"{name}.yml").read_text())
        self.jobs = {job: self.pipeline.get("jobs", self.pipeline)[job] for job in JOBS}
        self.server = team.outside / "server.git"
        team.git("init", "-q", "--bare", str(self.server))

    def run(self, *jobs):
        team, key = self.team, self.team.outside / "private.pem"
        team.git("push", "-qf", str(self.server), "main", f"HEAD:{REFS[self.name]}")
        self.runs += 1
        base, commit = (team.git("rev-parse", name) for name in ("main", "HEAD"))
        folder, statuses = team.outside / f"run-{self.runs}", []
        env = os.environ | {
            "PATH": os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"],
            "PYTHONPATH": f"{ROOT}{os.pathsep}lib",
            "WORLDLINE_KEY": key.read_text() if self.name == "github" else str(key),
            "GITHUB_STEP_SUMMARY": str(folder / "summary.md"),
        }
        env |= {"BASE": base, "NUMBER": "1", "TOKEN": "t", "COMMIT": commit}
        env |= {"CI_MERGE_REQUEST_TARGET_BRANCH_NAME": "main", "CI_COMMIT_SHA": commit}
        clone = (
            f"git init -q . && git remote add origin {self.server.as_uri()} && git fetch -q origin "
        )
        clone += f"&& git checkout -q {base}" if self.name == "github" else REFS["gitlab"]
        for job in jobs:
            (folder / job).mkdir(parents=True)
            assert shell(clone, folder / job) == 0
            shell("cp -r ../recompute/claims ../seal/bundle.wlb . 2>/dev/null", folder / job)
            steps = [step.get("run", "") for step in self.jobs[job].get("steps", ())]
            steps = steps or [*self.pipeline["default"]["before_script"], *self.jobs[job]["script"]]
            statuses.append(
                shell("\n".join(s for s in steps if "install" not in s), folder / job, env)
            )
        self.folder = folder
        return statuses

    def summary(self):
        return (
            self.folder / ("summary.md" if self.name == "github" else "gate/verdict.txt")
        ).read_text()


@pytest.mark.parametrize("name", REFS)
def test_a_pipeline_explains_a_denial_authorizes_a_repair_and_keeps_a_revocation(tmp_path, name):
    team = Team(tmp_path)
    public = (tmp_path / "public.pem").read_text()
    team.commit({"policy.toml": POLICY, "public.pem": public}).git("branch", "-f", "main")
    service = Service(name, team)
    assert [job for job in JOBS if "WORLDLINE_KEY" in json.dumps(service.jobs[job])] == ["seal"]
    assert service.jobs["gate"].get("if", service.jobs["gate"].get("when")) in (
        "always()",
        "always",
    )
    team.commit({"orders/roles.py": BANK + "\n"} | REGRESSION)
    assert service.run("gate") == [2]
    assert service.run(*JOBS) == [0, 0, 1]
    assert "DENIED" in service.summary() and "✕  drop Paid(order-1)" in service.summary()
    team.commit({"orders/roles.py": bank()})
    assert service.run(*JOBS) == [0, 0, 0]

    bundle = str(service.folder / "seal/bundle.wlb")
    team.cli(
        "revoke", bundle, "--key", "../private.pem", "--assumption", "the roles are deterministic"
    )
    team.git("checkout", "-q", "main")
    shutil.copy(bundle, team.path / "evidence.wlb")
    team.commit({}).git("rebase", "-q", "main", "work")
    assert service.run(*JOBS) == [0, 0, 1] and "is invalidated" in service.summary()


@pytest.mark.parametrize(
    ("name", "schema"), [("github", "github-workflows"), ("gitlab", "gitlab-ci")]
)
def test_a_pipeline_fits_its_schema(name, schema):
    words = ["-m", "check_jsonschema", "--builtin-schema", f"vendor.{schema}"]
    assert subprocess.run([sys.executable, *words, PIPELINES / f"{name}.yml"]).returncode == 0


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on the PATH")
def test_actionlint_accepts_the_workflow():
    assert subprocess.run(["actionlint", PIPELINES / "github.yml"], check=False).returncode == 0
