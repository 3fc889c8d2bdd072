"""What the first 32 labels do to the empathy run, held against the later ones: python empathy.py RUN."""

import sys
from pathlib import Path

import pandas as pd

import steercurve
from steercurve.analysis.ruler import labelled_target, target_answers
from steercurve.sweeps.labels.queue import FIRST_LABELS

labels = pd.read_csv(Path(__file__).with_name("empathy-labels.csv"))  # in the order of the exported sheet
says_yes = labels.set_index("id").label == "yes"
later = {"next 64": says_yes[FIRST_LABELS : FIRST_LABELS + 64], "last 66": says_yes[FIRST_LABELS + 64 :]}
plain = steercurve.Run(steercurve.Run.load(sys.argv[1]).records)  # with no folder, so that nothing is written

for count in (0, FIRST_LABELS, len(labels)):
    run = steercurve.label(plain, labels[:count].to_dict("records"), quiet=True) if count else plain
    answers = target_answers(run.records, labelled_target(run.manifest))
    marks = answers.drop_duplicates("id").set_index("id").mark
    print(f"\n{count} labels: {run.verdict.verdict} ({run.verdict.reason})", *run.verdict.summary, sep="\n")
    for name, given in later.items():
        agrees = marks[given.index] == given
        print(f"{name}: agrees with {agrees.sum()}, of which {agrees[given].sum()} of the {given.sum()} that say yes")
    print(answers.groupby(["condition", "alpha"], dropna=False)[["mark", "counted"]].sum().T.to_string())
