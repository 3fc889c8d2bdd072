"""The run folder, and sweeps that are interrupted."""

import errno
import json
import multiprocessing
import os
import random
import shutil
import signal
import sqlite3
import time
import traceback
from contextlib import closing, suppress
from functools import partial
from itertools import pairwise
from pathlib import Path

import pandas as pd
import pytest
from more_itertools import map_reduce

import brief_answers
import obedient
import small_library
import steercurve
import tiny
from steercurve import InputError, Run, load_vector
from steercurve.core.errors import RunError, UnfinishedRunError
from steercurve.core.manifest import FORMAT_VERSION
from steercurve.formats.attempts import ATTEMPT, UNFINISHED
from steercurve.sweeps import folder as run_folder
from steercurve.sweeps.store import Store, cache_path
from tiny_study import ALL_PANELS, FROM_PAIRS, THINGS, Study

pytestmark = pytest.mark.slow
FIXTURES = Path(__file__).parent.parent / "fixtures"
RECORDS = [run_folder.LEDGER, "items.parquet", "manifest.json", "samples.jsonl", "vector.safetensors"]
SMALL_SHARDS = {"batch_tokens": 2}


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path)


@pytest.fixture
def out(tmp_path, monkeypatch):
    """A run folder in which nothing is drawn, since drawing takes seconds."""
    monkeypatch.setattr(run_folder, "write_run_outputs", lambda run, to: run.results.to_csv(to / "results.csv"))
    return tmp_path / "run"


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*") if path.name != ATTEMPT}


def saved(path):
    """How many responses a store has. They are JSON lists, unlike the vector and the hash of the weights."""
    with suppress(sqlite3.OperationalError), closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True)) as database:
        return database.execute("SELECT count(*) FROM responses WHERE CAST(body AS TEXT) LIKE '[%'").fetchone()[0]
    return 0


def forked(work):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    return child


@pytest.mark.figures
def test_a_run_folder_holds_the_documented_files_and_no_secret(study, tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("HF_TOKEN", secret := "hf_" + "s3cret" * 6)
    run = study.sweep({"out": tmp_path / "run", "quiet": False}, controls={"prompt": "Hi"}, **ALL_PANELS | FROM_PAIRS)
    drawn = ["curve.png", "curve.svg", "report.html", "results.csv", "verdict.json"]
    assert sorted(path.name for path in run.folder.iterdir()) == sorted(RECORDS + drawn)
    loaded = Run.load(run.folder)
    assert loaded.results.equals(run.results) and loaded.samples.equals(run.samples)
    assert (loaded.manifest, loaded.vector.fingerprint) == (run.manifest, run.vector.fingerprint)
    written = [*contents(run.folder).values(), cache_path().read_bytes(), "".join(capfd.readouterr()).encode()]
    assert not any(secret.encode() in content for content in written)
    assert study.sweep(**loaded.manifest.spec).manifest.inputs == run.manifest.inputs


@pytest.mark.parametrize("cache", [True, False])
@pytest.mark.parametrize("failure", [KeyboardInterrupt, RunError], ids=["ctrl-c", "full-disk"])
def test_an_interrupted_sweep_keeps_its_work_and_resumes(study, out, monkeypatch, cache, failure):
    whole, options = study.sweep({"cache": False, **SMALL_SHARDS}, **ALL_PANELS), {"out": out, "cache": cache}
    connect, put, kept = sqlite3.connect, Store.put, []

    def connect_to_full_disk(*args, **kwargs):
        database = connect(*args, **kwargs)
        database.execute("PRAGMA max_page_count = 1")
        return database

    def put_until_failure(store, responses):
        if len(kept) < 6:
            kept.extend(responses)
            return put(store, responses)
        if failure is KeyboardInterrupt:
            raise failure
        patch.setattr(sqlite3, "connect", connect_to_full_disk)
        return put(store, {**responses, **{str(n): next(iter(responses.values())) for n in range(999)}})

    with monkeypatch.context() as patch, pytest.raises(failure):
        patch.setattr(Store, "put", put_until_failure)
        study.sweep(options | SMALL_SHARDS, **ALL_PANELS)
    with pytest.raises(UnfinishedRunError):
        Run.load(out)
    assert study.sweep(options | SMALL_SHARDS, **ALL_PANELS).manifest.reused == len(kept)
    assert Run.load(out).results.equals(whole.results)


def test_a_disk_that_fills_while_the_files_are_written_loses_no_score(study, out, monkeypatch):
    def no_space(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", no_space)
        study.sweep({"out": out, "cache": False})
    with pytest.raises(UnfinishedRunError):
        Run.load(out)
    assert study.sweep({"out": out, "cache": False}).manifest.computed == 0
    assert not cache_path().exists()


@pytest.mark.usefixtures("forkable")
@pytest.mark.parametrize("cache", [True, False])
def test_ten_kills_at_random_moments_lose_nothing_and_change_nothing(study, out, cache):
    def sweep(**options):
        return study.sweep({"cache": cache, "batch_tokens": 8, **options}, layers=[1, 2], **ALL_PANELS)

    rows = [{"prompt": f"{a} or {b}?", "positive": a, "negative": "no"} for a in THINGS for b in THINGS[:2]]
    study.write("contrast.jsonl", rows)
    store = cache_path() if cache else out / UNFINISHED / "progress.sqlite"
    whole, moments, kept, kills = sweep(cache=False), random.Random(int(cache)), 0, 0
    while kills < 10:
        child, seen = forked(lambda: sweep(out=out)), kept
        # Waiting for progress first puts most kills among the writes, however slow the machine is.
        while kills > 1 and (seen := saved(store)) == kept and child.is_alive():
            time.sleep(0.002)
        time.sleep(moments.uniform(0, whole.manifest.seconds / 15))
        child.kill()
        child.join()
        assert child.exitcode in (0, -signal.SIGKILL)
        kills += child.exitcode != 0
        if (out / "manifest.json").exists():  # killed while publishing, or too late: begin again
            with suppress(UnfinishedRunError):
                assert Run.load(out).results.equals(whole.results)
            assert sweep(out=out).items.equals(whole.items)
            shutil.rmtree(out)
            Store(store).clear()
        else:
            assert saved(store) >= seen
        kept = saved(store)
    assert sweep(out=out).manifest.reused == kept
    assert Run.load(out).items.equals(whole.items) and Run.load(out).samples.equals(whole.samples)
    assert sorted(path.name for path in out.iterdir()) == sorted([*RECORDS, "results.csv"])


@pytest.mark.usefixtures("forkable")
@pytest.mark.parametrize(
    "kills",
    [
        pytest.param({"judging": 1, "search": 1, "panels": 1}, id="three"),
        pytest.param({"judging": 7, "search": 5, "panels": 8}, id="twenty", marks=pytest.mark.long),
    ],
)
def test_kills_during_a_find_change_nothing(tmp_path, out, monkeypatch, kills):
    monkeypatch.chdir(tmp_path)
    small_library.install(monkeypatch, tmp_path)
    brief_answers.install(monkeypatch, tokens=4)
    tiny.save(tmp_path / "model", template=tiny.TEMPLATE)
    obedient.install(monkeypatch)
    write, steps = Store._write, []

    def find(folder, dies_at=None):
        def write_or_die(store, bodies):
            frames = {frame.name for frame in traceback.extract_stack()}
            step = "judging" if "judge" in frames else "search" if "_choose_settings" in frames else "panels"
            if len(steps) == dies_at:
                os.kill(os.getpid(), signal.SIGKILL)
            steps.append(step)
            write(store, bodies)

        steps.clear()
        monkeypatch.setattr(Store, "_write", write_or_die)
        return steercurve.find("Talk like a pirate.", "model", folder, quiet=True, batch_tokens=256)

    whole = find(tmp_path / "whole")
    Store(cache_path()).clear()
    by_step = map_reduce(range(len(steps)), steps.__getitem__)
    moments = sorted(at for step, count in kills.items() for at in random.Random(0).sample(by_step[step], count))
    for done, moment in pairwise([0, *moments]):
        child = forked(partial(find, out, moment - done))
        assert (child.join() or child.exitcode) == -signal.SIGKILL
    resumed = find(out)
    assert resumed.items.equals(whole.items) and resumed.samples.equals(whole.samples)
    assert resumed.verdict == whole.verdict and resumed.manifest.computed < whole.manifest.computed


@pytest.mark.usefixtures("forkable")
def test_sweeps_at_once_share_the_cache(study):
    children = [forked(lambda alpha=alpha: study.sweep(SMALL_SHARDS, alphas=[alpha])) for alpha in (1, 2, 3)]
    assert [child.join() or child.exitcode for child in children] == [0, 0, 0]
    assert study.sweep(alphas=[1, 2, 3]).manifest.computed == 0


def test_a_second_sweep_into_the_same_folder_is_refused(study, out):
    with run_folder.RunFolder(out, overwrite=False).locked():
        for _ in range(2):  # the first refusal must not take the lock away
            with pytest.raises(InputError, match="another sweep is writing"):
                study.sweep({"out": out, "overwrite": True})
    assert study.sweep({"out": out}).folder == out


@pytest.mark.parametrize("name", ["notes.txt", "results.csv", "manifest.json"])
def test_a_folder_of_other_files_is_left_alone(study, out, name):
    out.mkdir()
    (out / name).write_text("{}")
    with pytest.raises(InputError, match=f"holds other files, such as {name}"):
        study.sweep({"out": out})
    assert contents(out) == {out / name: b"{}"}


def test_a_run_with_other_inputs_is_replaced_only_on_request_and_the_users_files_stay(study, out):
    study.sweep({"out": out})
    (out / "notes.txt").write_text("mine")
    (out / "layers.csv").write_text("mine too")
    before = contents(out)
    with pytest.raises(InputError, match="other inputs"):
        study.sweep({"out": out}, alphas=[3])
    assert contents(out) == before
    study.sweep({"out": out, "overwrite": True}, alphas=[3])
    assert Run.load(out).manifest.alphas == [0, 3]
    assert (out / "notes.txt").read_text() == "mine" and (out / "layers.csv").read_text() == "mine too"


def test_bad_input_that_only_the_model_reveals_leaves_the_folder_as_it_was(study, out):
    mirrored = [{"positive": "Sun", "negative": "Moon"}, {"positive": "Moon", "negative": "Sun"}]
    cancelling = {"vector": {"pairs": study.write("mirrored.jsonl", mirrored)}}
    for _ in ("no folder", "a finished run"):
        before = contents(out)
        with pytest.raises(InputError, match="is zero"):
            study.sweep({"out": out, "overwrite": True}, **cancelling)
        assert contents(out) == before
        study.sweep({"out": out})


def test_files_of_format_1_open_whole():
    run, vector = Run.load(FIXTURES / "run-format-1"), load_vector(FIXTURES / "vector-format-1.safetensors")
    written = pd.read_csv(run.folder / "results.csv")
    assert run.results.value.tolist() == pytest.approx(written.value.tolist())
    assert [info.kind for info in run.manifest.evals] == ["contrast", "choice", "perplexity", "generate"]
    assert set(run.items.condition) == {"vector", "random", "shuffled", "prompt"}
    assert (run.manifest.format_version, len(run.samples), run.manifest.vector.gates[1].pairs) == (1, 24, 12)
    assert run.verdict.summary
    assert (vector.layers, vector.width, vector.read, vector.model) == ([1], 32, "last", "./model")
    assert vector.fingerprint == run.vector.fingerprint == run.manifest.vector.fingerprint
    assert len(vector.text_hashes) == 24 and vector.residual_norms[1] > vector.raw_norms[1] > 0


def test_newer_formats_are_refused(study, out):
    shutil.copytree(FIXTURES / "run-format-1", out)
    manifest = json.loads((out / "manifest.json").read_text())
    (out / "manifest.json").write_text(json.dumps(manifest | {"format_version": FORMAT_VERSION + 1}))
    with pytest.raises(InputError, match=rf"has format {FORMAT_VERSION + 1}.*upgrade"):
        Run.load(out)
    path = out / "vector.safetensors"
    path.write_bytes(path.read_bytes().replace(rb"format_version\": 1", rb"format_version\": 2"))
    with pytest.raises(InputError, match=r"has vector format 2.*upgrade"):
        load_vector(path)
