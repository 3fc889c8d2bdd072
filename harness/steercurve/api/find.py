"""`find`: from one sentence to a tested setting, by way of a sweep file that is left for the user."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from string import Template
from typing import Any

from steercurve.api.sweep import sweep
from steercurve.core.address import without_secrets
from steercurve.core.errors import InputError
from steercurve.core.files import typed_path
from steercurve.core.model_spec import ModelSpec
from steercurve.engine.checkpoint import Checkpoint
from steercurve.engine.model import evaluating
from steercurve.methods import build_recipe
from steercurve.methods.method import Recipe
from steercurve.spec.loading import validate
from steercurve.spec.sections import Spec
from steercurve.spec.yaml_reader import parse_yaml
from steercurve.sweeps.answerer import Answerer, Execution
from steercurve.sweeps.briefing import written_description, written_questions
from steercurve.sweeps.instructed_answers import ANSWERS_FILE
from steercurve.sweeps.run import Run
from steercurve.sweeps.store import open_cache
from steercurve.sweeps.study import review_for
from steercurve.sweeps.writers import LocalWriter, Writer, teaching

TEMPLATE = Path(__file__).parent / "starters" / "find.yaml"
QUESTIONS_FILE = "questions.jsonl"


def find(
    sentence: str,
    model: Any,
    out: str | Path | None = None,
    *,
    tokenizer: Any = None,
    teacher: str | None = None,
    teacher_url: str | None = None,
    teacher_key_env: str | None = None,
    examples: str | Path | None = None,
    system: str | None = None,
    direction: str = "trained",
    opposite: str | None = None,
    describe: str | None = None,
    judge: str | None = None,
    questions: str | Path | None = None,
    write_questions: bool = False,
    **options: Any,
) -> Run:
    """Train a vector from an instruction such as "Talk like a pirate.", and search for the alpha to use.

    `model` is a Hub id or a folder, or a loaded model with its `tokenizer`. `options` are those of `sweep`.
    """
    if not sentence.strip():
        raise InputError("the sentence is empty; say what the model should do, as in 'Talk like a pirate.'")
    if not teacher and (teacher_url or teacher_key_env or write_questions):
        raise InputError("--teacher-url, --teacher-key-env and --write-questions are for a teacher; add --teacher")
    if questions and write_questions:
        raise InputError("give --questions or --write-questions, not both")
    loaded = None if isinstance(model, str | Path) else model
    execution = Execution(options.get("cache", True), quiet=options.get("quiet", False))
    server = {"url": teacher_url, "key_env": teacher_key_env}
    values: dict[str, Any] = {
        "name": sentence.strip().removesuffix(".") or sentence,
        "model": _model_keys(model, tokenizer, system, execution),
        "instruction": sentence.strip(),
        "opposite": opposite,
        "direction": direction,
        "teacher": teacher and {"model": _anywhere(teacher)} | {key: value for key, value in server.items() if value},
        "examples": examples and str(typed_path(examples).absolute()),
        "questions": questions and str(typed_path(questions).absolute()),
        "answers": None,
        "describe": describe,
        "judge": judge and _anywhere(judge),
    }
    leaves: dict[str, bytes] = {}
    left: dict[str, Any] = {"answers": ANSWERS_FILE}  # where the sweep file that is left differs from the one that runs
    if teacher_url:
        left["teacher"] = values["teacher"] | {"url": without_secrets(teacher_url)}
    if describe is None or write_questions:
        with evaluating(loaded), _writer(build_recipe(_spec(values), loaded, tokenizer), execution) as writer:
            values["describe"] = describe or written_description(values["instruction"], writer)
            if write_questions:
                rows = [{"prompt": question} for question in written_questions(values["instruction"], writer)]
                values["questions"], left["questions"] = {"rows": rows}, QUESTIONS_FILE
                leaves[QUESTIONS_FILE] = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()
    leaves["sweep.yaml"] = _filled(values | left).encode()
    return sweep(_spec(values), out, model=loaded, tokenizer=tokenizer, leaves=leaves, **options)


def _model_keys(model: Any, tokenizer: Any, system: str | None, execution: Execution) -> str | dict[str, Any]:
    """The sweep file's `model`, with a reasoning model's thinking turned off."""
    loaded = None if isinstance(model, str | Path) else model
    named = None if loaded else validate(_anywhere(model), ModelSpec, "the model")
    checkpoint = Checkpoint(named, Path.cwd(), loaded, tokenizer)
    name, encoder = _anywhere(checkpoint.spec.name), checkpoint.encoder
    switch = encoder.thinking_switch if encoder.thinks else {}
    if encoder.thinks:
        how = "is turned off" if switch else f"can't be turned off, so it gets {encoder.with_room(0)} more tokens"
        execution.console.print(f"This is a reasoning model. Its thinking {how}.", soft_wrap=True)
    keys = {key: value for key, value in {"system": system, "template_options": switch}.items() if value}
    return {"name": name, **keys} if keys else name


@contextmanager
def _writer(recipe: Recipe, execution: Execution) -> Iterator[Writer]:
    """The teacher, or else the model itself."""
    [instruction] = recipe.source.instructions
    store, review = open_cache() if execution.cache else None, review_for(recipe)
    recipe.checkpoint.memory = store
    if instruction.teacher:
        with teaching(instruction.teacher, recipe.checkpoint, review, execution, store) as teacher:
            yield teacher
    else:
        writer = LocalWriter(Answerer(recipe.checkpoint, review, execution, store))
        del recipe
        yield writer
        writer.unload()


def _spec(values: dict[str, Any]) -> Spec:
    return validate(parse_yaml(_filled(values), "find")[0], Spec, "find")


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
