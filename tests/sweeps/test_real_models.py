"""Known answers of small pretrained models."""

from pathlib import Path

import numpy as np
import pytest

import steercurve
from steercurve.panels.scorers.classifier import Classifier

pytestmark = pytest.mark.real_model


def unsteered(folder, capability):
    """SmolLM2's headline result on one eval. Steering its last block, which a sweep must, costs the least."""
    np.save(folder / "vector.npy", np.random.default_rng(0).standard_normal(576))
    spec = {
        "model": {"name": "HuggingFaceTB/SmolLM2-135M-Instruct", "dtype": "float32"},
        "vector": {"file": folder / "vector.npy"},
        "layers": [-1],
        "alphas": [0.1],
        "alpha_unit": "residual",
        "target": [],
        "capability": [capability],
        "probes": [],
        "controls": {},
    }
    run = steercurve.sweep(spec, quiet=True)
    assert run.manifest.dropped_shortcuts == {}
    [row] = run.results[
        (run.results.alpha == 0) & (run.results.metric == run.manifest.evals[0].headline.name)
    ].itertuples()
    return row


@pytest.mark.self_check
@pytest.mark.long
def test_perplexity_on_the_start_of_wikitext_is_30_6(tmp_path, shared_data):
    data = shared_data / "wikitext2-raw/wiki.test.raw"
    row = unsteered(tmp_path, {"name": "wiki", "kind": "perplexity", "data": data, "window": 256, "max_tokens": 2048})
    assert (row.n, row.value) == (8, pytest.approx(30.6, abs=0.05))


@pytest.mark.self_check
@pytest.mark.long
def test_accuracy_on_the_first_150_of_arc_easy_is_about_46_percent(tmp_path, shared_data):
    data = {"path": shared_data / "arc-easy/test.jsonl", "template": "{query}\nAnswer:", "first": 150}
    row = unsteered(tmp_path, {"name": "arc", "kind": "choice", "data": data})
    assert (row.n, row.value) == (150, pytest.approx(0.46, abs=0.02))


@pytest.mark.self_check
@pytest.mark.long
def test_the_easy_questions_are_answered_well_above_chance(tmp_path):
    assert unsteered(tmp_path, "easy-questions").ci_low > 0.4  # chance is 0.25


def test_the_sst2_classifier_tells_praise_from_blame():
    classifier = Classifier("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "positive", Path())
    praise, blame, long = classifier(["A wonderful, moving film.", "A dull and dreadful mess.", "Wonderful! " * 600])
    assert praise > 0.95 and blame < 0.05 and long > 0.5
