"""The same sweeps on the CPU, on a pretended device and on two. For a process of its own."""

from unittest import mock

import pytest
import torch

import tiny
import tiny_judge
from pretended_devices import FIRST, SECOND, pretending, spread
from tiny_study import CHAT, QUIZ, TEXT, THINGS, Study

ANSWERS = [{"prompt": f"How was the {thing}?", "positive": "Good", "negative": "It was bad"} for thing in THINGS]
JUDGED = CHAT | {"scorers": [{"judge": "glad"}], "temperature": 0.7, "max_new_tokens": 4}
SWEEPS = {
    "judged": {"target": [JUDGED], "capability": [QUIZ, TEXT], "judge": "./judge", "layers": [[0, 2]]},
    "trained": {"vector": {"pairs": {"rows": ANSWERS}, "direction": "trained", "steps": 2}, "layers": [[0, 2]]},
}


def swept(study, model):
    loaded = {"model": model, "tokenizer": tiny.tokenizer(tiny.TEMPLATE), "cache": False}
    runs = {name: study.sweep(loaded, **keys) for name, keys in SWEEPS.items()}
    return {name: (run.manifest, run.items.value.tolist(), run.samples.text.tolist()) for name, run in runs.items()}


def sweep_everywhere(folder):
    study = Study(folder)
    tiny_judge.save_deberta(folder / "judge")
    results = {"cpu": swept(study, tiny.model())}
    with pretending(), mock.patch("steercurve.panels.judges.from_spec.pick_device", lambda _: FIRST):
        with pytest.raises(RuntimeError, match="was given tensors on"):
            torch.ones(2, device=FIRST) + torch.ones(2, device=SECOND)
        return results | {"one": swept(study, tiny.model().to(FIRST)), "two": swept(study, spread(tiny.model()))}
