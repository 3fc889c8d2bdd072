"""The verdict, the nightly comparison and labels, on runs with `when` whose effects are planted."""

import numpy as np
import pytest

import steercurve
import synthetic
from planted_answers import ALPHA, ITEMS, Planted, gullible, truth
from steercurve.analysis.run import AnalysedRun
from steercurve.core.manifest import WhenInfo
from steercurve.directions.classifier import LinearClassifier
from steercurve.directions.condition import Condition
from steercurve.reporting.nightly.text import reasons
from steercurve.sweeps.when import Choices, Chooser
from tiny_when import RAIN, TEA, WHEN

INFO = WhenInfo(
    positives="food.txt", negatives="other.txt", fingerprint="f", block=1, sizes=(32, 32), hits=30, false_alarms=1
)


def planted(steered=None, **options):
    """`steered` counts the items that meet the condition, by eval. By default all of the target's do, and no others."""
    records = synthetic.records(**options)
    counts = {info.name: info.items if info.panel == "target" else 0 for info in records.manifest.evals} | (
        steered or {}
    )
    rows = [(name, row) for name, count in counts.items() for row in range(count)]
    condition = Condition(1, LinearClassifier(np.zeros(synthetic.WIDTH), 0))
    return AnalysedRun(Choices(condition, INFO.model_copy(update={"steered": counts}), rows).applied_to(records))


def test_the_budget_is_judged_with_steering_forced_on_and_the_summary_says_what_is_deployed():
    everywhere, verdict = synthetic.judged(generate="target"), planted(generate="target").verdict
    assert (verdict.verdict, verdict.alpha, verdict.costs) == (everywhere.verdict, everywhere.alpha, everywhere.costs)
    assert [cost.change.value for cost in verdict.conditional_costs] == [0, 0] and verdict.costs[0].change.value > 0
    advice, costs, _ = verdict.summary
    assert "only for prompts like those in food.txt" in advice
    assert "The cost if every prompt is steered" in costs and "With the condition: no worse prediction" in costs
    assert "30 of 32 positives, and wrongly 1 of 32 negatives" in costs
    assert planted(cost=lambda layer, alpha: 5 * abs(alpha)).verdict.verdict == "too-costly"


def test_a_probe_that_is_never_steered_is_exactly_unmoved_and_its_forced_move_is_told():
    run = planted(probes={"hedging": lambda layer, alpha: 9 * alpha})
    rows = run.results.query("eval == 'hedging' and metric == 'logit_diff' and alpha == 0.2 and draw == 0")
    changes = rows.set_index("condition")[["delta", "delta_low", "delta_high"]]
    assert changes.loc["vector"].tolist() == [0, 0, 0] and changes.delta_low["forced"] > 1
    assert "side effect" not in run.verdict.summary[1]
    assert run.verdict.summary[1].endswith('If every prompt is steered, it raises "hedging".')


def test_a_setting_that_breaks_only_unsteered_prompts_is_still_degenerate():
    results = planted(generate="capability", loops=lambda layer, alpha: float(alpha > 0.3)).results
    loops = results.query("condition == 'vector' and metric == 'repetition'").set_index("alpha")
    assert (loops.value[0.4], loops.status[0.4], loops.status[0.2]) == (0, "degenerate", "ok")


def test_layers_are_ranked_at_equal_forced_cost():
    options = {"layers": [2, 3], "cost": lambda layer, alpha: (4 if layer == 2 else 1) * alpha**2}
    everywhere = AnalysedRun(synthetic.records(**options)).layer_ranking
    assert planted(**options).layer_ranking.equals(everywhere) and set(everywhere.limit) == {"budget"}


def test_a_target_that_is_rarely_steered_gives_no_claim_of_no_effect():
    options = {"effect": lambda layer, alpha: 3 * alpha, "item_spread": 1}
    assert planted(**options).verdict.verdict == "likelihood-only"
    assert planted({"target": 3}, **options).verdict.reason == "rarely-steered"


def test_an_instruction_is_never_advised_since_it_acts_on_every_prompt():
    options = {"prompt": (5, 0.01)}
    assert synthetic.judged(**options).prompt.better == "prompt"
    assert planted(**options).verdict.prompt.better == "tie"


@pytest.mark.parametrize(
    ("night", "outcome", "words"),
    [
        (planted, "pass", "costs are compared with steering forced on"),
        (lambda: planted(cost=lambda layer, alpha: 6 * alpha**2), "regressed", "the cost is higher"),
        (lambda: planted({"questions": 50}), "regressed", "'when' steers more of its prompts"),
        (lambda: planted({"target": 30}), "regressed", "'when' steers fewer of its prompts"),
        (lambda: AnalysedRun(synthetic.records()), "cannot-tell", "only the baseline has 'when'"),
    ],
)
@pytest.mark.slow
def test_a_night_regresses_by_its_forced_cost_or_by_what_the_condition_steers(night, outcome, words):
    comparison = steercurve.compare(planted(), night())
    assert comparison.outcome == outcome and words in " ".join(reasons(comparison))


@pytest.mark.slow
def test_labels_and_a_repeat_of_the_run_leave_unsteered_items_as_their_unsteered_selves(tmp_path, monkeypatch):
    study = Planted(tmp_path, monkeypatch, gullible, steered=range(4, ITEMS))
    for name, lines in {"tea.txt": TEA, "rain.txt": RAIN}.items():
        (tmp_path / name).write_text("\n".join(lines))
    monkeypatch.setattr(Chooser, "steered_rows", lambda _, evaluation: list(range(16 * (evaluation.name == "chat"))))

    def marked(run, condition):
        rows = run.samples.query("condition == @condition and alpha == @ALPHA", local_dict={**locals(), "ALPHA": ALPHA})
        return rows.item[rows.counted == 1].tolist()

    before = study.run("run", when=WHEN)
    assert (marked(before, "vector"), marked(before, "forced")) == (list(range(16)), list(range(ITEMS)))
    steercurve.label(before.folder, by=truth, quiet=True)
    after = steercurve.Run.load(before.folder)
    assert (marked(after, "vector"), marked(after, "forced")) == (list(range(4, 16)), list(range(4, ITEMS)))
    assert after.manifest.when == before.manifest.when and "when" in after.records.parameters
    night = study.run(like=after, when=WHEN)
    assert marked(night, "vector") == marked(after, "vector")
    assert steercurve.compare(after, night).outcome == "pass"
