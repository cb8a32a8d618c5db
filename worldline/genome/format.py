"""The genome file: loading it as data, and reading it aloud."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from worldline.model.errors import InputError
from worldline.model.files import MIB, PathLike, check_version, read_json
from worldline.run.loader import bundled_folder

VERSION = 1
MAX_SELECTORS = 64
SCHEMA = Path(__file__).with_name("schema.json")

Genome = dict[str, Any]

# Each completes "... that", and names a relation in `unmet`.
MEANING = {
    "corrects": "corrects an earlier one on the same subject",
    "corrected": "a later one on the same subject corrects",
    "changes_status": "changes more than a number",
    "last_word": "is the last on its subject before a decision",
    "retries": "repeats an earlier one",
    "acknowledges": "answers a request",
    "confirms_effect": "confirms an effect",
    "requests": "gets an answer",
    "cancels_timer": "stops a timer",
    "acts_on_reply": "acts on an earlier answer",
    "rivalled": "a rival also makes",
    "triggers_decision": "leads straight to a decision",
    "supports_decision": "a decision depends on",
    "before_timed_decision": "comes before a decision made on a timer",
    "is_decision": "is a decision",
    "is_send": "is a send",
    "is_record": "is a write to disk",
    "before_record": "is not yet recorded on disk",
    "mid_handler": "leaves its handler half done",
    "on_timer": "a timer starts",
    "after_effect": "follows an effect",
    "just_after": "has just ended",
}
PLACES = {
    "message": "a message",
    "output": "a role just after an output",
    "tick": "a role at a step",
    "point": "a task at a wake-up",
    "clock": "the clock of a role",
}
_AMOUNTS = {
    "past_decision": ", until after the decision",
    "past_correction": ", until after its correction",
    "past_deadline": ", until after a deadline",
    "past_delivery": ", until after another delivery",
    "most": ", as far as allowed",
}
_SYMPTOMS = {
    "changed_decision": "a decision changes",
    "extra_decision": "an effect happens that should not",
    "missing_decision": "a decision is never made",
    "wrong_state": "a check on the outcome fails",
}


def read_selector(selector: dict[str, Any]) -> str:
    meanings = " and that ".join(MEANING[relation] for relation in selector["requires"])
    place = PLACES[selector["at"]] + (f" that {meanings}" if meanings else "")
    return f"{selector['fault']} {place}{_AMOUNTS.get(selector['amount'], '')}"


def reading(selectors: list[dict[str, Any]], symptom: str) -> str:
    if not selectors:
        return "It fails with no fault at all, so there is no mechanism to carry."
    text = "; then ".join(map(read_selector, selectors))
    return f"{text[0].upper()}{text[1:]}, so that {_SYMPTOMS[symptom]}."


def library() -> dict[str, Path]:
    return {path.stem: path for path in sorted(bundled_folder("genomes").glob("*.json"))}


def load_genome(path: PathLike) -> Genome:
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
    return genome
