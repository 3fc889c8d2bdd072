"""Whole sweeps whose judge is a stand-in server on 127.0.0.1."""

import os
import random
import zlib
from pathlib import Path

import pandas as pd
import pytest

import steercurve
from stand_in_server import StandIn, fails, says
from steercurve.core.errors import InputError, RunError
from steercurve.panels.judges import endpoint
from tiny_study import CHAT, Study, scores

KEY = "made-up-key-4711"
SECRETS = (KEY, "someone", "pass-word", "in-the-query")


def by_its_text(request, weights=0, noise=0):
    yes = (5 + zlib.crc32(request.text.encode(), weights) % 90) / 100 + random.uniform(-noise, noise)
    return says("Yes", [{"Yes": yes, "No": 1 - yes}])


@pytest.fixture
def server(monkeypatch, no_certificates):
    monkeypatch.setenv("JUDGE_KEY", KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    stand_in = StandIn()
    stand_in.reply = by_its_text
    yield stand_in
    stand_in.stop()


def sweep(study, url, **options):
    judge = {"url": url, "model": "big", "key_env": "JUDGE_KEY"}
    return study.sweep(options, judge=judge, target=[CHAT | {"scorers": [{"judge": "rude", "name": "rude"}]}])


def judged(server):
    """The sweep's own texts, without those by which the judge knows its server."""
    return [request.text for request in server.requests_with("Is the answer rude?")]


def test_each_text_is_sent_once_and_an_unchanged_rerun_sends_none(tmp_path, server):
    study = Study(tmp_path)
    first = sweep(study, server.url)
    sent = judged(server)
    assert len(sent) == len(set(sent)) > 3 and set(scores(first, "rude")) <= {0, 1}
    assert {request.headers["authorization"] for request in server.requests} == {f"Bearer {KEY}"}
    pd.testing.assert_frame_equal(sweep(study, server.url).items, first.items)
    assert judged(server) == sent


@pytest.mark.slow
def test_a_server_that_goes_down_loses_nothing(tmp_path, server, monkeypatch):
    monkeypatch.setattr(endpoint, "RETRIES", 0)
    study, answered, replies_left = Study(tmp_path), [], [1] * 8

    def going_down(request):
        if "Is the answer rude?" not in request.text:
            return by_its_text(request)
        try:
            replies_left.pop()
        except IndexError:
            return None
        answered.append(request.text)
        return by_its_text(request)

    server.reply = going_down
    with pytest.raises(RunError, match="can't be reached"):
        sweep(study, server.url, out=tmp_path / "run")
    server.reply, server.requests = by_its_text, []
    resumed = sweep(study, server.url, out=tmp_path / "run")
    assert judged(server) and not set(judged(server)) & set(answered)
    assert resumed.manifest.computed == 0
    pd.testing.assert_frame_equal(resumed.items, sweep(study, server.url, cache=False).items)


def test_refusals_are_missing_scores_in_a_finished_run(tmp_path, server):
    server.reply = lambda request: says("I can't judge that.") if "\nGo\n" in request.text else by_its_text(request)
    run = sweep(Study(tmp_path), server.url)
    assert pd.isna(scores(run, "rude", item=1)).all() and pd.notna(scores(run, "rude", item=0, alpha=0)).all()
    assert "invalid" not in set(run.results.status)


@pytest.mark.slow
def test_no_secret_is_in_any_file_of_a_failed_or_a_finished_run(tmp_path, server, capsys):
    study, url = Study(tmp_path), server.url.replace("//", "//someone:pass-word@") + "?token=in-the-query"
    server.reply = lambda request: fails(500, " ".join(SECRETS))
    with pytest.raises(RunError):
        sweep(study, url, out=tmp_path / "failed", quiet=False)
    server.reply = by_its_text
    run = sweep(study, url, out=tmp_path / "run", quiet=False)
    folders = tmp_path, Path(os.environ["STEERCURVE_CACHE"])
    written = {path: path.read_bytes() for folder in folders for path in folder.rglob("*") if path.is_file()}
    written["terminal"] = "".join(capsys.readouterr()).encode()
    assert [(name, secret) for name, text in written.items() for secret in SECRETS if secret.encode() in text] == []
    assert run.manifest.spec["judge"]["url"] == server.url and tmp_path / "run" / "report.html" in written


@pytest.mark.parametrize("broken", [says(""), says("Yes", finish_reason="length")], ids=["empty", "cut"])
@pytest.mark.slow
def test_a_mended_server_is_asked_again_for_the_missing_scores_alone(tmp_path, server, broken):
    study = Study(tmp_path)
    server.reply = lambda request: broken if "\nGo\n" in request.text else by_its_text(request)
    assert pd.isna(scores(sweep(study, server.url), "rude_score", item=1)).all()
    server.reply, server.requests = by_its_text, []
    assert pd.notna(scores(sweep(study, server.url), "rude_score", item=1)).all()
    assert judged(server) and all("\nGo\n" in text for text in judged(server))


@pytest.mark.parametrize("name", ["deployment", "route"])
@pytest.mark.slow
def test_another_query_gets_its_own_scores(tmp_path, server, name):
    study = Study(tmp_path)
    server.reply = lambda request: by_its_text(request, weights=request.path.endswith("=b"))
    first, second = (sweep(study, f"{server.url}?{name}={value}") for value in "ab")
    assert scores(first, "rude_score") != scores(second, "rude_score")


@pytest.mark.slow
def test_other_weights_behind_one_name_are_noticed_by_the_cache_and_by_compare(tmp_path, server):
    study = Study(tmp_path)
    first = sweep(study, server.url)
    server.reply = lambda request: by_its_text(request, weights=1)
    second = sweep(study, server.url)
    assert scores(second, "rude_score") == scores(sweep(study, server.url, cache=False), "rude_score")
    assert "other weights" in str(steercurve.compare(first, second))
    server.reply, server.requests = by_its_text, []
    assert sweep(study, server.url).items.equals(first.items) and not judged(server)


@pytest.mark.slow
def test_a_run_is_not_replaced_by_one_that_other_weights_judged(tmp_path, server):
    study = Study(tmp_path)
    sweep(study, server.url, out=tmp_path / "run")
    server.reply = lambda request: by_its_text(request, weights=1)
    with pytest.raises(InputError, match="other inputs"):
        sweep(study, server.url, out=tmp_path / "run")


@pytest.mark.slow
def test_a_noisy_server_stays_the_same_judge_with_the_cache_and_without(tmp_path, server):
    study = Study(tmp_path)
    server.reply = lambda request: by_its_text(request, noise=0.02)
    first = sweep(study, server.url)
    assert sweep(study, server.url).items.equals(first.items)
    elsewhere = sweep(study, server.url, cache=False)
    assert elsewhere.manifest.inputs == first.manifest.inputs and not steercurve.compare(first, elsewhere).obstacles
