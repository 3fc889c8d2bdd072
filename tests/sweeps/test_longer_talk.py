"""A setting is recommended only if it holds up in longer conversations."""

from dataclasses import replace

import pytest

import steercurve
import tiny
from planted_chat import ChatWorld
from steercurve import Run
from steercurve.analysis.scores import scores_by_metric
from steercurve.analysis.verdict.budget import Spending
from steercurve.formats.run_folder import save_records
from tiny_study import Study

pytestmark = pytest.mark.slow
LISTED = {"layers": [3], "alphas": [-0.1, 0.1, 0.14], "alpha_unit": "residual"}


def swept(talk_loops=lambda layer, alpha: 0, slope=22, **spec):
    spec = LISTED | {"controls": {"random": 1, "prompt": "Be good."}} | spec
    return ChatWorld(layers=(3,), slopes={3: slope}, spread=1, talk_loops=talk_loops, spec=spec).sweep()


@pytest.fixture(scope="module")
def strongest_loops():
    return swept(lambda _, alpha: alpha > 0.1)


def test_a_setting_that_breaks_down_gives_way_to_the_next(strongest_loops):
    verdict = strongest_loops.verdict
    assert (verdict.verdict, verdict.alpha) == ("works", 0.1)
    assert [(tried.alpha, tried.broken, tried.holds) for tried in verdict.talk.tried] == [
        (0.14, 36, False),
        (0.1, 0, True),
    ]
    assert (verdict.talk.conversations, verdict.talk.unsteered, verdict.talk.instructed) == (12, 0, 0)
    assert verdict.usable[0].end == 0.1 and verdict.band.draws == 1
    replies = strongest_loops.samples.query("eval == 'longer-talk'")
    assert replies.groupby(["condition", "alpha", "turn"], dropna=False).size().tolist() == [12] * 3 * 4


def test_the_stored_records_give_the_same_verdict_and_none_without_the_talk(strongest_loops, tmp_path):
    save_records(strongest_loops.records, tmp_path)
    assert Run.load(tmp_path).verdict == strongest_loops.verdict
    items = strongest_loops.items.query("eval != 'longer-talk' or alpha != 0.1")
    unchecked = Run(replace(strongest_loops.records, items=items)).verdict
    assert (unchecked.verdict, unchecked.reason, unchecked.alpha) == ("inconclusive", "no-talk", None)


def test_a_night_that_held_other_conversations_can_be_compared(strongest_loops):
    night = swept()
    assert [tried.alpha for tried in night.verdict.talk.tried] == [0.14]
    assert not steercurve.compare(strongest_loops, night).obstacles


def test_if_every_setting_breaks_down_none_is_recommended_whatever_the_budget():
    verdict = swept(lambda _, alpha: alpha > 0, budget={"chat": "100%", "perplexity": "100%"}).verdict
    assert (verdict.verdict, verdict.reason, verdict.alpha) == ("too-costly", "breaks-in-talk", None)
    assert len(verdict.talk.tried) == 2 and all(cost.inside for cost in verdict.costs)


def test_a_stronger_setting_whose_cost_is_unresolved_is_no_hope_once_a_weaker_one_broke_down():
    run = swept(lambda _, alpha: alpha > 0, alphas=[-0.1, 0.1, 0.178])
    scores = scores_by_metric(run.items, run.manifest)
    assert Spending(run.manifest, scores).status(run.manifest.settings[-1]) == "unresolved"
    assert (run.verdict.reason, run.verdict.judged.alpha) == ("breaks-in-talk", 0.1)


def test_a_model_that_loops_as_much_unsteered_is_not_held_against_the_vector():
    assert swept(lambda *_: 1).verdict.alpha == 0.14


def test_no_talk_is_held_where_nothing_would_be_recommended():
    run = swept(slope=0)
    assert run.verdict.talk is None and "longer-talk" not in set(run.samples["eval"])


def test_a_context_too_short_for_the_conversations_is_reported(tmp_path):
    manifest = Study(tmp_path, template=tiny.TEMPLATE).sweep().manifest
    [finding] = [finding for finding in manifest.findings if finding.name == "longer-talk"]
    assert manifest.talk is None and finding.kind == "not-measured" and "the model reads 512" in finding.message
