"""A host outside the world is named, and a stand-in answers for it."""

import json
import urllib.error
import urllib.request

import pytest
from helpers import search
from test_request_files import entry

import worldline as wl
from worldline.recordings.certificates import AUTHORITY, certificate

PAYS = """
import json, sys, urllib.request

try:
    answer = urllib.request.urlopen("https://pay.example.test/charges", b'{"cents": 5}', timeout=9)
    print("charged", json.load(answer))
except OSError as error:
    print("failed", error)
"""


def paying(folder, native, *stand_in):
    (folder / "pay.py").write_text(PAYS)

    @wl.scenario(tick="ms")
    def scenario(world):
        if stand_in:
            world.stand_in(*stand_in)
        world.command("shop", "python pay.py", cwd=folder, native=native, at=1)

    return scenario


@pytest.mark.parametrize("native", [False, True])
def test_a_missing_host_is_named_with_the_line_that_adds_it(tmp_path, native):
    said = wl.replay(paying(tmp_path, native)).assumptions
    assert said[-1] == (
        'shop looked for the host "pay.example.test", which is not in the world. To answer for '
        'it, add: world.stand_in("pay.example.test")'
    )


@pytest.mark.parametrize("native", [False, True])
def test_a_command_trusts_a_stand_in_over_tls_and_its_world_repeats(tmp_path, native):
    scenario = paying(tmp_path, native, "pay.example.test", lambda request: (201, request.json()))
    one, other = (wl.replay(scenario, output=True) for _ in range(2))
    assert "charged {'cents': 5}" in str(one.output)
    assert (one.verdict, one.digest) == ("PASS", other.digest)


def test_a_stand_in_answers_from_a_recording(tmp_path):
    entries = [entry("GET", "https://rates.example.test/v1/rates/17", response={"rate": 2})]
    (tmp_path / "rates.har").write_text(json.dumps({"log": {"entries": entries}}))

    def ask():
        assert json.load(urllib.request.urlopen("http://rates.example.test/v1/rates/3")) == {
            "rate": 2
        }
        with pytest.raises(urllib.error.HTTPError, match="404"):
            urllib.request.urlopen("http://rates.example.test/other")

    @wl.scenario
    def scenario(world):
        world.stand_in("rates.example.test", tmp_path / "rates.har")
        world.process("shop", ask, at=1)

    assert search(scenario).verdict == "PASS"


def test_the_authoritys_file_is_the_certificate_that_signs():
    assert AUTHORITY.read_text() == certificate(None)
