"""The answers that `find` leaves, once its sweep file is edited."""

import json
import shutil

import pytest
import yaml

import obedient
import steercurve
import tiny
from steercurve import InputError

pytestmark = pytest.mark.slow
SMALL = {"layers": [1], "alphas": [1.0], "alpha_unit": "raw", "capability": [], "probes": [], "controls": {}}
QUESTIONS = [f"Why {number}?" for number in range(40)]


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    """A run of `find`'s sweep file, with a smaller search."""
    folder = tmp_path_factory.mktemp("found")
    for seed, name in enumerate(["model", "other"]):
        tiny.save(folder / name, seed=seed, template=tiny.TEMPLATE)

    def smaller(spec, out, leaves, **options):
        written = yaml.safe_load(leaves["sweep.yaml"]) | SMALL
        written["vector"]["max_new_tokens"] = 2
        first = written | {"vector": written["vector"] | {"answers": None}}
        return steercurve.sweep(first, out, leaves={"sweep.yaml": yaml.safe_dump(written).encode()}, **options)

    with pytest.MonkeyPatch.context() as patch:
        obedient.install(patch)
        patch.setattr("steercurve.api.find.sweep", smaller)
        steercurve.find(
            "Talk like a pirate.", folder / "model", folder / "run", direction="mean", quiet=True, cache=False
        )
    return folder


@pytest.fixture
def run(found, tmp_path, monkeypatch):
    obedient.install(monkeypatch)
    return shutil.copytree(found / "run", tmp_path / "run")


def edited(run, vector=None, **changes):
    spec = yaml.safe_load((run / "sweep.yaml").read_text()) | changes
    spec["vector"] |= vector or {}
    (run / "sweep.yaml").write_text(yaml.safe_dump(spec))
    return run / "sweep.yaml"


def rewrite_answers(run, change):
    rows = map(json.loads, (run / "answers.jsonl").read_text().splitlines())
    (run / "answers.jsonl").write_text("".join(json.dumps(change(row)) + "\n" for row in rows))


@pytest.mark.parametrize("key", ["model", "system", "questions", "max_new_tokens"])
def test_an_edit_that_would_change_the_answers_is_asked_about_and_loses_nothing(found, run, key):
    changes, words = {
        "model": ({"model": str(found / "other")}, "by another model"),
        "system": ({"model": {"name": str(found / "model"), "system": "Be brief."}}, "by another model"),
        "questions": ({"vector": {"questions": QUESTIONS}}, "for other 'questions'"),
        "max_new_tokens": ({"vector": {"max_new_tokens": 3}}, "with other 'max_new_tokens'"),
    }[key]
    rewrite_answers(run, lambda row: row | {"positive": row["positive"] + " matey"})
    corrected, spec = (run / "answers.jsonl").read_bytes(), edited(run, **changes)
    with pytest.raises(InputError, match=words):
        steercurve.sweep(spec, run, overwrite=True, quiet=True)
    with pytest.raises(InputError, match=words):
        steercurve.extract(spec)
    assert (run / "answers.jsonl").read_bytes() == corrected


def test_both_ways_out_of_the_question_work(found, run, monkeypatch):
    monkeypatch.setattr(obedient, "answer", lambda context, obeys, usual=obedient.answer: "So " + usual(context, obeys))
    before = steercurve.Run.load(run).manifest.answers
    kept = steercurve.sweep(edited(run, {"keep_answers": True}, model=str(found / "other")), quiet=True)
    assert kept.manifest.answers == before
    [anew] = steercurve.sweep(edited(run, {"answers": None}), quiet=True).manifest.answers.values()
    assert all(pair.positive.startswith("So ") for pair in anew)


def test_like_repeats_the_answers_on_another_model(found, run):
    night = steercurve.sweep(edited(run, model=str(found / "other")), like=run, quiet=True)
    assert night.manifest.answers == steercurve.Run.load(run).manifest.answers


def test_a_model_that_was_only_moved_is_the_same(found, run, tmp_path):
    moved = shutil.copytree(found / "model", tmp_path / "moved")
    vector = steercurve.extract(edited(run, model=str(moved))).vector
    assert vector.fingerprint == steercurve.Run.load(run).vector.fingerprint


@pytest.mark.parametrize("wordings", [[], ["instruction", "opposite"]])
def test_answers_that_don_t_say_how_they_were_made_serve_any_model(found, run, wordings):
    rewrite_answers(run, lambda row: {key: row[key] for key in ["prompt", "positive", "negative", "use", *wordings]})
    fitted = steercurve.extract(edited(run, model=str(found / "other")))
    assert fitted.info.pairs == steercurve.Run.load(run).manifest.vector.pairs


def test_answering_anew_into_the_same_folder_keeps_the_edited_answers(found, run):
    rewrite_answers(run, lambda row: row | {"positive": row["positive"] + " matey"})
    corrected = (run / "answers.jsonl").read_bytes()
    steercurve.sweep(edited(run, {"answers": None}, model=str(found / "other")), run, overwrite=True, quiet=True)
    [kept] = run.glob("answers.edited-*.jsonl")
    assert kept.read_bytes() == corrected != (run / "answers.jsonl").read_bytes()
