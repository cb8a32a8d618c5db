"""The genome file: its vocabulary, loading it, and describing it in words."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, NamedTuple

from worldline.model.errors import InputError
from worldline.model.files import MIB, PathLike, check_version, read_json
from worldline.run.loader import bundled_folder

VERSION = 2
MAX_SELECTORS = 64
SCHEMA = Path(__file__).with_name("schema.json")

Genome = dict[str, Any]
Selector = dict[str, Any]


class Relation(NamedTuple):
    meaning: str  # Completes a phrase such as "a message that ...".
    weight: float  # The cost of a site that lacks it. Lower if it seldom holds in other domains.


RELATIONS = {
    "corrects": Relation("corrects an earlier one on the same subject", 0.7),
    "corrected": Relation("a later one on the same subject corrects", 0.7),
    "changes_status": Relation("changes more than a number", 0.3),
    "last_word": Relation("is the last on its subject before a decision", 0.3),
    "retries": Relation("repeats an earlier one", 0.3),
    "acknowledges": Relation("answers a request", 1.0),
    "confirms_effect": Relation("confirms an effect", 1.0),
    "requests": Relation("gets an answer", 0.3),
    "cancels_timer": Relation("stops a timer", 0.3),
    "sets_timer": Relation("starts a timer", 0.2),
    "acts_on_reply": Relation("acts on an earlier answer", 0.7),
    "rivalled": Relation("a rival also makes", 0.3),
    "rival_follows": Relation("a rival's comes next after", 0.7),
    "triggers_decision": Relation("leads straight to a decision", 1.0),
    "supports_decision": Relation("a decision depends on", 0.5),
    "before_timed_decision": Relation("comes before a decision made on a timer", 0.3),
    "routine": Relation("is sent periodically", 1.5),
    "broadcast": Relation("goes to several roles", 0.2),
    "first": Relation("is the first of its kind", 0.1),
    "last": Relation("is the last of its kind", 0.1),
    "answers": Relation("gives an answer", 0.7),
    "is_decision": Relation("is a decision", 0.3),
    "is_send": Relation("is a send", 0.3),
    "is_record": Relation("is a write to disk", 1.0),
    "before_record": Relation("is not yet recorded on disk", 1.0),
    "before_send": Relation("a send has yet to follow", 0.5),
    "mid_handler": Relation("leaves its handler half done", 0.7),
    "on_timer": Relation("a timer starts", 0.3),
    "after_effect": Relation("follows an effect", 0.3),
    "just_after": Relation("has just ended", 1.0),
    # These compare a selector's site with that of the selector before it.
    "same_role": Relation("is by the same role", 0.6),
    "same_peer": Relation("has the same other party", 0.6),
    "in_return": Relation("goes the other way", 0.6),
    "same_schema": Relation("is of the same kind", 0.6),
    "same_subject": Relation("is on the same subject", 0.6),
    "same_tick": Relation("is at the same time", 0.4),
    "earlier": Relation("starts before it", 0.3),
    "is_new": Relation("the earlier faults brought about", 0.6),
}
MEANING = {name: relation.meaning for name, relation in RELATIONS.items()}
SITE_WORDS = {
    "message": "a message",
    "output": "a role just after an output",
    "tick": "a role at a step",
    "point": "a task at a wake-up",
    "clock": "the clock of a role",
}
# A turn is what a fault leads to. The selector whose turn comes first here defines its genome.
TURNS = {
    "forgets": "a role goes on after a restart",
    "outcome": "",
    "acts_stale": "it takes effect after it was overtaken",
    "repeats": "a request is handled again",
    "echoes": "an answer is handled again",
    "goes_without": "a role goes on without it",
}
_VERBS = {
    "pause": "stall the sender of",
    "partition": "cut off",
    "httperror": "put an HTTP error in place of",
    "reset": "reset the connection at",
    "clockstep": "set the wall clock of",
    "revoke": "revoke a grant as it reaches",
}
_AMOUNTS = {
    "past_decision": ", until after the decision",
    "past_correction": ", until after its correction",
    "past_deadline": ", until after a deadline",
    "past_delivery": ", until after another delivery",
    "most": ", for long enough",
}
_SYMPTOMS = {
    "changed_decision": "a decision changes",
    "extra_decision": "an effect happens that should not",
    "clashing_decisions": "two decisions clash",
    "late_decision": "something is done too late",
    "missing_decision": "a decision is never made",
    "wrong_state": "a check on the outcome fails",
}


def defining(selectors: list[Selector]) -> int:
    """Return the position of the selector that defines the mechanism."""
    ranks = [[*TURNS].index(each.get("leads_to", "goes_without")) for each in selectors]
    return ranks.index(min(ranks)) if ranks else 0


def describe_site(form: str, relations: list[str]) -> str:
    meanings = " and that ".join(MEANING[relation] for relation in relations)
    return SITE_WORDS[form] + (f" that {meanings}" if meanings else "")


def describe_selector(selector: Selector) -> str:
    verb = _VERBS.get(selector["fault"], selector["fault"])
    verb = "pause" if selector["fault"] == "pause" and selector["at"] != "message" else verb
    site = describe_site(selector["at"], selector["requires"])
    if "copies" in selector:
        site = f"each copy of {site}"
    return f"{verb} {site}{_AMOUNTS.get(selector['amount'], '')}"


def reading(selectors: list[Selector], symptom: str) -> str:
    """Describe a whole genome in one sentence."""
    if not selectors:
        return "It fails with no fault at all, so there is no mechanism to carry."
    text = "; then ".join(map(describe_selector, selectors))
    turn = TURNS[selectors[defining(selectors)]["leads_to"]]
    result = f"{turn} and {_SYMPTOMS[symptom]}" if turn else _SYMPTOMS[symptom]
    return f"{text[0].upper()}{text[1:]}, so that {result}."


def _migrated(genome: Genome) -> Genome:
    """Convert a genome of version 1, which put a partition or a hold at a tick, not a message."""
    if genome["version"] == VERSION:
        return genome
    cuts = ("hold", "partition")
    selectors = [s | {"at": "message"} if s["fault"] in cuts else s for s in genome["selectors"]]
    return genome | {"version": VERSION, "selectors": selectors}


def library() -> dict[str, Path]:
    return {path.stem: path for path in sorted(bundled_folder("genomes").glob("*.json"))}


def load_genome(path: PathLike) -> Genome:
    """Read and validate a genome of any released version, and return it in the current one."""
    import jsonschema

    genome: Genome = read_json(path, "genome", MIB)
    check_version(genome, "genome", VERSION, str(path))
    validator = jsonschema.Draft202012Validator(json.loads(SCHEMA.read_bytes()))
    try:
        error = jsonschema.exceptions.best_match(validator.iter_errors(genome))
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be a genome.") from None
    if error is not None:
        message = error.message if len(error.message) < 400 else f"it breaks {error.validator}"
        raise InputError(
            f"{path} is not a valid genome: at {error.json_path}, {message}. "
            "Mend it, or extract it again with `worldline explore`."
        )
    return _migrated(genome)
