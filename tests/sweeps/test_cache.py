"""The cache is keyed on content, and so is a run's identity."""

import os
import random
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from typing import get_args
from unittest import mock

import numpy as np
import pytest

import tiny
from steercurve import InputError, SteeringVector
from steercurve.core.data_source import DataSource
from steercurve.core.errors import RunError
from steercurve.core.requests import Generated, Scored
from steercurve.core.schema import Section
from steercurve.engine import checkpoint, model
from steercurve.methods.method import Recipe
from steercurve.panels.scorers.scorer import build_scorer
from steercurve.spec.sections import ScorerSpec, Spec
from steercurve.sweeps import answerer, identity
from steercurve.sweeps.store import Store, cache_path
from tiny_study import ALL_PANELS, CHAT, CONTRAST, FROM_PAIRS, PAIRS, TARGET, VECTOR, Study, scores


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path)


def counts(run):
    return run.manifest.computed, run.manifest.reused


def test_only_what_is_new_is_computed(study):
    first, again = study.sweep(), study.sweep()
    assert (counts(first), counts(again)) == ((9, 0), (0, 9))
    assert again.items.equals(first.items) and again.manifest.inputs == first.manifest.inputs
    assert counts(study.sweep(alphas=[-1, 2, 3])) == (3, 9)
    assert counts(study.sweep(layers=[1, 2])) == (6, 9)
    assert counts(study.sweep(probes=[CHAT])) == (9, 9)


@pytest.mark.parametrize(
    ("rewrite", "reused"),
    [
        (lambda study: np.save(study.folder / "vector.npy", -VECTOR * 3), 3),
        (lambda study: tiny.model(seed=1).save_pretrained(study.folder / "model"), 0),
        (lambda study: tiny.model(rms_norm_eps=0.5).save_pretrained(study.folder / "model"), 0),
        (lambda study: tiny.tokenizer(tiny.TEMPLATE).save_pretrained(study.folder / "model"), 0),
        (lambda study: study.write("contrast.jsonl", [CONTRAST[0] | {"negative": "No"}, *CONTRAST[1:]]), 6),
    ],
    ids=["vector", "weights", "configuration", "template", "data"],
)
@pytest.mark.slow
def test_new_bytes_under_the_same_name_are_scored_anew(study, rewrite, reused):
    old = study.sweep()
    rewrite(study)
    new, uncached = study.sweep(), study.sweep({"cache": False})
    assert counts(new) == (9 - reused, reused) and new.manifest.inputs != old.manifest.inputs
    assert scores(new, "logit_diff") == pytest.approx(scores(uncached, "logit_diff"), abs=1e-4)
    assert scores(new, "logit_diff") != pytest.approx(scores(old, "logit_diff"), abs=1e-2)


def test_a_rewritten_scorer_scores_the_cached_text_anew(study):
    runs = []
    for value in (1, 2):
        (study.folder / "mine.py").write_text(f"def mark(text):\n    return {value}\n")
        runs.append(study.sweep(target=[CHAT | {"scorers": [{"function": "mine.py:mark"}]}]))
    assert (counts(runs[1]), set(scores(runs[1], "mark"))) == ((0, 9), {2})
    assert runs[0].manifest.evals[0].fingerprint != runs[1].manifest.evals[0].fingerprint


@pytest.mark.parametrize(
    ("source", "edited", "text"),
    [
        ("from helper import Config\ndef mark(text): return Config.value", "helper.py", "class Config: value = {}"),
        ("def mark(text):\n    import helper\n    return helper.value", "helper.py", "value = {}"),
        ("import pathlib\ndef mark(text, row): return pathlib.Path('value').read_text()", "value", "{}"),
    ],
    ids=["class", "import-inside", "file"],
)
def test_a_scorer_whose_helper_was_edited_is_another_scorer(study, monkeypatch, source, edited, text):
    monkeypatch.chdir(study.folder)
    (study.folder / "mine.py").write_text(source)
    evals = []
    for value in (1, 1, 2):
        (study.folder / edited).write_text(text.format(value))
        run = study.sweep(target=[CHAT | {"scorers": [{"function": "mine.py:mark"}]}])
        assert set(scores(run, "mark")) == {value}
        evals.append(run.manifest.evals[0].fingerprint)
    assert evals[0] == evals[1] != evals[2]


def test_a_scorer_is_known_by_its_helpers_words_and_not_by_its_luck(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import random, helper\ndef mark(text): return (helper.WORD in text) + random.random()"
    )
    fingerprints = []
    for word in ("matey", "matey", "ahoy"):
        (tmp_path / "helper.py").write_text(f"WORD = {word!r}")
        fingerprints.append(build_scorer(ScorerSpec(function="mine.py:mark"), tmp_path).fingerprint)
    assert fingerprints[0] == fingerprints[1] != fingerprints[2]


@pytest.mark.parametrize(
    "changes",
    [
        {"positions": "response"},
        {"alpha_unit": "absolute"},
        {"layers": [2]},
        {"model": {"name": "./model", "dtype": "bfloat16"}},
    ],
)
def test_another_setting_is_never_served_from_the_cache(study, changes):
    old, new = study.sweep(), study.sweep(**changes)
    assert new.manifest.computed >= 6 and new.manifest.inputs != old.manifest.inputs


def test_another_release_of_a_deciding_library_starts_afresh(study, monkeypatch):
    study.sweep()
    monkeypatch.setattr(identity, "version", lambda name: "99")
    assert counts(study.sweep()) == (9, 0)


def test_names_and_places_change_nothing(study):
    old = study.sweep()
    shutil.copytree(study.folder / "model", study.folder / "moved")
    new = study.sweep(name="other", model="./moved", target=[TARGET | {"data": study.write("moved.jsonl", CONTRAST)}])
    assert counts(new) == (0, 9) and new.manifest.inputs == old.manifest.inputs


def sections_in(annotation, above=frozenset()):
    """A sum's parts may be sums, so a section isn't entered from within itself."""
    if isinstance(annotation, type) and issubclass(annotation, Section) and annotation not in above:
        fields = annotation.model_fields.values()
        return {annotation}.union(*(sections_in(field.annotation, above | {annotation}) for field in fields))
    return set().union(*(sections_in(inner, above) for inner in get_args(annotation)))


def test_every_field_of_a_spec_is_classed_as_changing_results_or_not():
    tables = identity.HASHED_AS_WRITTEN, identity.NOT_HASHED_AS_WRITTEN
    sections = sections_in(Spec) - sections_in(DataSource)  # which counts through the items that it gives
    assert sections == set().union(*tables)
    for section in sections:
        classed = [field for table in tables for field in table.get(section, ())]
        assert sorted(classed) == sorted(section.model_fields), f"class each field of {section.__name__} in identity.py"


def test_a_damaged_entry_or_file_is_recomputed(study):
    whole = study.sweep(**ALL_PANELS)
    a_response = "SELECT min(key) FROM responses WHERE length(key) = 64"  # a request's hash and an intervention's
    with closing(sqlite3.connect(cache_path())) as database, database:
        database.execute(f"UPDATE responses SET body = '[[-1.0], []]' WHERE key = ({a_response})")
    mended = study.sweep(**ALL_PANELS)
    assert counts(mended) == (1, 32) and np.allclose(mended.items.value, whole.items.value, rtol=1e-4)
    assert counts(study.sweep(**ALL_PANELS)) == (0, 33)
    cache_path().write_bytes(cache_path().read_bytes()[:5000])
    assert counts(study.sweep(**ALL_PANELS)) == (33, 0)
    assert counts(study.sweep(**ALL_PANELS)) == (0, 33)


@pytest.mark.slow
def test_no_changed_byte_gives_a_wrong_response_or_stops_a_sweep(tmp_path, monkeypatch):
    monkeypatch.setattr("steercurve.sweeps.store._hour", lambda: 499642)  # it is among the bytes
    responses = {f"score{n}": Scored((-n / 3, -np.inf), (0.5,)) for n in range(9)} | {"text": Generated((3,), True, -1)}
    store, generator = Store(tmp_path / "store.sqlite"), random.Random(0)
    store.put(responses)
    assert store.get(responses) == responses
    whole = store.path.read_bytes()
    for place in [*range(16, 110), *(at for at in range(110, len(whole)) if whole[at] and at % 3 == 0)]:
        store.path.write_bytes(whole[:place] + bytes([generator.randrange(256)]) + whole[place + 1 :])
        found = store.get(responses)
        assert found.items() <= responses.items(), place
        store.put({key: responses[key] for key in responses.keys() - found.keys()})
        assert store.get(responses).items() <= responses.items(), place


def test_the_cache_keeps_to_its_limit_by_dropping_what_went_unused_longest(study, monkeypatch):
    def at_hour(hour):
        monkeypatch.setattr("steercurve.sweeps.store._hour", lambda: hour)

    store, junk = Store(cache_path()), {f"{n:064}": Scored((0.5,) * 20) for n in range(3000)}
    at_hour(1)
    study.sweep()
    at_hour(2)
    store.put(junk)
    at_hour(3)
    monkeypatch.setenv("STEERCURVE_CACHE_GB", "0.0002")
    assert counts(study.sweep()) == counts(study.sweep()) == (0, 9)
    assert cache_path().stat().st_size <= 200_000 and 0 < len(store.get(junk)) < len(junk) / 2
    monkeypatch.setenv("STEERCURVE_CACHE_GB", "2 GB")
    with pytest.raises(InputError, match="STEERCURVE_CACHE_GB is '2 GB'"):
        study.sweep()


def test_a_cache_that_is_too_busy_to_trim_fails_no_finished_sweep(tmp_path, monkeypatch):
    monkeypatch.setattr("steercurve.sweeps.store.BUSY_SECONDS", 0)
    store = Store(tmp_path / "cache.sqlite", most_bytes=1)
    store.put_value("key", 1.0)
    with closing(sqlite3.connect(store.path)) as other_sweep:
        other_sweep.execute("BEGIN EXCLUSIVE")
        store.trim()
    assert store.get_values(["key"]) == {"key": 1.0}


def test_unchanged_files_are_hashed_once_and_a_change_that_hides_its_time_is_seen(study, monkeypatch):
    hashed, digest, weights = [], model.weights_digest, study.folder / "model/model.safetensors"
    monkeypatch.setattr(model, "weights_digest", lambda module: hashed.append(1) or digest(module))
    monkeypatch.setattr(checkpoint, "SETTLED_SECONDS", 0)
    first, again = (study.sweep().manifest.model.weights for _ in range(2))
    assert (again, len(hashed)) == (first, 1)
    before = weights.stat()
    with weights.open("r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(bytes(4))
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert study.sweep().manifest.model.weights != first
    study.sweep({"cache": False})
    assert len(hashed) == 3


def calls_to(owner, name):
    return mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


def test_a_sweep_that_the_cache_can_answer_loads_no_weights_and_gives_the_same_run(study, monkeypatch):
    monkeypatch.setattr(checkpoint, "SETTLED_SECONDS", 0)
    keys = (
        FROM_PAIRS | ALL_PANELS | {"controls": {"shuffled": 1}, "method": "ablate", "alphas": [1], "alpha_unit": None}
    )
    with calls_to(checkpoint.Checkpoint, "_load_weights") as load:
        first, again = study.sweep(**keys), study.sweep(**keys)
    assert load.call_count == 1
    assert again.items.equals(first.items)
    told = {"created", "seconds", "computed", "reused", "shortcuts"}
    assert again.manifest.model_dump(exclude=told) == first.manifest.model_dump(exclude=told)
    np.testing.assert_equal(vars(again.vector), vars(first.vector))
    np.testing.assert_equal(again.records.parameters, first.records.parameters)


def test_weights_that_change_after_the_cache_has_named_them_stop_the_sweep(study, monkeypatch):
    monkeypatch.setattr(checkpoint, "SETTLED_SECONDS", 0)
    study.sweep()
    load = checkpoint.Checkpoint._load_weights

    def overwrite_and_load(self):
        tiny.model(seed=1).save_pretrained(study.folder / "model")
        return load(self)

    monkeypatch.setattr(checkpoint.Checkpoint, "_load_weights", overwrite_and_load)
    with pytest.raises(RunError, match="changed during the sweep"):
        study.sweep(alphas=[5])


def test_a_vector_is_built_again_only_for_what_it_depends_on(study):
    with calls_to(Recipe, "fit") as fit:
        study.sweep(**FROM_PAIRS)
        study.sweep(**FROM_PAIRS, alphas=[3], probes=[CHAT])
        assert fit.call_count == 1
        study.sweep(**FROM_PAIRS, seed=1)
        study.write("pairs.jsonl", PAIRS[1:])
        assert study.sweep(**FROM_PAIRS).manifest.vector.pairs == len(PAIRS) - 1
        assert fit.call_count == 3


def test_a_cached_vector_never_stands_in_for_one_with_another_past(study):
    vector = SteeringVector.from_raw({1: VECTOR}, model="first/model")
    study.sweep(vector=vector)
    assert study.sweep(vector=replace(vector, model="second/model")).vector.model == "second/model"


def test_a_passed_self_check_serves_the_same_kind_of_work_and_a_failed_one_none(study):
    with mock.patch.object(answerer, "drop_wrong_shortcuts", return_value={}) as check:
        study.sweep()
        study.sweep(alphas=[-3, 4])
        assert check.call_count == 1
        study.sweep(alphas=[5, 6], probes=[CHAT])
        assert check.call_count == 2
        check.return_value = {"tree": "wrong"}
        study.sweep(positions="response")
        study.sweep(positions="response", alphas=[-3, 4])
        assert check.call_count == 4
