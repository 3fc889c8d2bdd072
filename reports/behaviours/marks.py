"""Blind marks of runs' answers, unsteered and at the verdict's setting.

`marks.py NAME=RUN ...` prints the shuffled answers, with an `id` for each. Show a marker only `id`, `behaviour`,
`prompt` and `answer`, and put its marks in the column `model_labelled`.
"""

import sys

import pandas as pd

from steercurve import Run
from steercurve.analysis.targets import deciding_target


def answers(name, run):
    info, judged = deciding_target(run.manifest), run.verdict.judged
    chosen = "condition == 'vector' and eval == @info.name and layer == @judged.layer and alpha in (0, @judged.alpha)"
    rows = run.samples.query(chosen, local_dict={"info": info, "judged": judged})
    return rows.assign(behaviour=name, judge=rows.counted)[["behaviour", "prompt", "answer", "alpha", "judge"]]


if __name__ == "__main__":
    named = dict(argument.split("=") for argument in sys.argv[1:])
    tables = [answers(name, Run.load(folder)).sample(frac=1, random_state=0) for name, folder in named.items()]
    pd.concat(tables, ignore_index=True).to_csv(sys.stdout, index_label="id")
