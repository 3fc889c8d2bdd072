"""`find`: from one sentence to a tested setting, by way of a sweep file that is left for the user."""

import json
import sys
from pathlib import Path
from string import Template
from typing import Any

from steercurve.api.sweep import sweep
from steercurve.core.errors import InputError
from steercurve.core.files import typed_path
from steercurve.core.model_spec import ModelSpec
from steercurve.engine.checkpoint import Checkpoint
from steercurve.spec.loading import validate
from steercurve.spec.sections import Spec
from steercurve.spec.yaml_reader import parse_yaml
from steercurve.sweeps.instructed_answers import ANSWERS_FILE
from steercurve.sweeps.run import Run

TEMPLATE = Path(__file__).parent / "starters" / "find.yaml"


def find(
    sentence: str,
    model: Any,
    out: str | Path | None = None,
    *,
    tokenizer: Any = None,
    opposite: str | None = None,
    describe: str | None = None,
    judge: str | None = None,
    questions: str | Path | None = None,
    **options: Any,
) -> Run:
    """Build a vector from an instruction such as "Talk like a pirate.", and search for the layer and alpha to use.

    `model` is a Hub id or a folder, or a loaded model with its `tokenizer`. `options` are those of `sweep`.
    """
    if not sentence.strip():
        raise InputError("the sentence is empty; say what the model should do, as in 'Talk like a pirate.'")
    loaded = None if isinstance(model, str | Path) else model
    named = None if loaded else validate(_anywhere(model), ModelSpec, "the model")
    checkpoint = Checkpoint(named, Path.cwd(), loaded, tokenizer)
    name, encoder = _anywhere(checkpoint.spec.name), checkpoint.encoder
    switch = encoder.thinking_switch if encoder.thinks else {}
    if encoder.thinks and not options.get("quiet"):
        how = "is turned off" if switch else f"can't be turned off, so it gets {encoder.with_room(0)} more tokens"
        print(f"This is a reasoning model. Its thinking {how}.", file=sys.stderr)
    values = {
        "name": sentence.strip().removesuffix(".") or sentence,
        "model": {"name": name, "template_options": switch} if switch else name,
        "instruction": sentence.strip(),
        "opposite": opposite,
        "questions": questions and str(typed_path(questions).absolute()),
        "describe": describe,
        "judge": judge and _anywhere(judge),
    }
    spec = validate(parse_yaml(_filled(values | {"answers": None}), "find")[0], Spec, "find")
    leaves = {"sweep.yaml": _filled(values | {"answers": ANSWERS_FILE}).encode()}
    return sweep(spec, out, model=loaded, tokenizer=tokenizer, leaves=leaves, **options)


def _anywhere(name: str | Path) -> str:
    """A folder as a sweep file in any other folder can name it. A Hub id stays as it is."""
    return str(typed_path(name).absolute()) if name and typed_path(name).is_dir() else str(name)


def _filled(values: dict[str, Any]) -> str:
    template = Template(TEMPLATE.read_text(encoding="utf-8"))
    return template.substitute({key: _as_yaml(value) for key, value in values.items()})


def _as_yaml(value: Any) -> str:
    """JSON is YAML in which the user's text stays text."""
    text = json.dumps(value, ensure_ascii=False)
    return "".join(character if character.isprintable() else f"\\U{ord(character):08x}" for character in text)
