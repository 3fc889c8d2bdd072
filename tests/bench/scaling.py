"""Time and peak memory at ten times each size, every one in a new process: scaling.py DATA [JOB...]."""

import resource
import shutil
import sys
import tempfile
import time
from pathlib import Path

import cases
import numpy as np
import ours
import pandas as pd
from rich.console import Console

import steercurve

NIGHT = Path(__file__).parents[1] / "fixtures/demo-scores"


def scoring(data, items, alphas):
    case = {"positions": "all", "layers": [15], "alphas": np.linspace(1, 40, alphas).tolist()}
    return ours.timed_sweep(case, ours.choice_eval(cases.arc_questions(data, items)))[1]


def generation(data, prompts, tokens):
    """Stories go on, so that a higher limit gives longer answers."""
    rows = [{"prompt": f"Write a long story about this: {row['prompt']}"} for row in cases.arc_questions(data, prompts)]
    case = {"positions": "all", "layers": [15], "alphas": [10.0, 20.0]}
    return ours.timed_sweep(case, ours.generate_eval(rows, tokens))[1]


def training(data, examples):
    """With as many steps as it takes to read each example once."""
    answers = {"positive": "Well now, that is a fine question, and I shall think it over.", "negative": "No."}
    held_out, *questions = cases.arc_questions(data, examples + 1)
    pairs = [{"prompt": row["prompt"], **answers} for row in questions]
    vector = {"pairs": pairs, "direction": "trained", "steps": examples // 3}
    sweep = {"vector": vector, "alpha_unit": "raw", "target": []} | ours.choice_eval([held_out])
    return ours.timed_sweep({"positions": "all", "layers": "auto", "alphas": [1.0]}, sweep)[1]


def labelling(data, labels):
    """Reading the labelled texts, and fitting and testing the corrected judge."""
    from steercurve.core.labels import Label, answer_id
    from steercurve.core.metric import JudgeTest
    from steercurve.panels.judges.from_spec import DEFAULT_JUDGE
    from steercurve.sweeps.asker import DefaultJudge
    from steercurve.sweeps.labels.correction import Correction

    rows = pd.read_csv(Path(data) / "human-labels/politeness.csv")
    # Of each side alike, since no judge is fitted to too few of either.
    rows = rows.groupby(rows.score > 0).sample(labels // 2, random_state=0)
    given = [
        Label(id=answer_id(text, text), prompt=text, answer=text, label=score > 0, score=0.0, by="people")
        for text, score in zip(rows.sentence, rows.score, strict=True)
    ]
    judge = DefaultJudge(None, Console(quiet=True))
    judge.states(["Loads the judge."], "polite")
    return _seconds(Correction.of, given, JudgeTest(judge=DEFAULT_JUDGE, description="polite"), judge)


def gate(_, pairs):
    from steercurve.stats.gate import direction_gate

    return _seconds(direction_gate, np.random.default_rng(0).standard_normal((pairs, 4096), dtype=np.float32))


def when(_, examples, prompts):
    """On a tiny model, so that the condition's own work shows. The two sides share some of their words."""
    sys.path.append(str(Path(__file__).parents[1] / "support"))
    import tiny

    rng = np.random.default_rng(0)

    def rows(count, first_word, **cells):
        numbers = rng.integers(first_word, first_word + 55, (count, 12))
        return [{"prompt": " ".join(f"word{number:03}" for number in row), **cells} for row in numbers]

    target = {"name": "target", "kind": "contrast", "data": rows(prompts, 20, positive="good", negative="bad")}
    spec = {"vector": np.ones(256), "layers": [1], "alphas": [1], "alpha_unit": "raw", "target": [target]}
    spec |= {"when": {"positives": rows(examples, 0), "negatives": rows(examples, 45)}}
    spec |= {"capability": [], "probes": [], "controls": {}}
    loaded = {"model": tiny.model(hidden_size=256, intermediate_size=256), "tokenizer": tiny.tokenizer(tiny.TEMPLATE)}
    sweep = steercurve.sweep  # which is imported on first use
    return _seconds(lambda: sweep(spec, **loaded, cache=False, quiet=True))


def history(_, nights):
    with tempfile.TemporaryDirectory() as folder:
        return _seconds(steercurve.history, [shutil.copytree(NIGHT, f"{folder}/{night}") for night in range(nights)])


def report(_, runs):
    with tempfile.TemporaryDirectory() as folder:
        copies = [shutil.copytree(NIGHT, f"{folder}/{run}") for run in range(runs)]
        return _seconds(steercurve.report, copies, f"{folder}/report")


def _seconds(function, *arguments):
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


def measure(job, data, sizes):
    return job(data, **sizes), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


SIZES = {
    scoring: {"items": 16, "alphas": 4},
    generation: {"prompts": 8, "tokens": 16},
    training: {"examples": 24},
    labelling: {"labels": 16},
    gate: {"pairs": 1000},
    when: {"examples": 200, "prompts": 200},
    history: {"nights": 37},
    report: {"runs": 1},
}

if __name__ == "__main__":
    for job, usual in SIZES.items():
        if job.__name__ in (sys.argv[2:] or [job.__name__]):
            seconds, memory = ours.in_new_process(measure, job, sys.argv[1], usual)
            for name, size in usual.items():
                larger, peak = ours.in_new_process(measure, job, sys.argv[1], usual | {name: 10 * size})
                grown = f"time x{larger / seconds:.1f} ({seconds:.1f} to {larger:.1f} s)"
                print(
                    f"{job.__name__}, {size} to {10 * size} {name}: {grown}, {memory:.2f} to {peak:.2f} GB", flush=True
                )
