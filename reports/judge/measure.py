"""The default judge's AUC and processor time a text: python measure.py [cad-imdb's dev_paired.tsv]."""

import sys
import time
from pathlib import Path

import pandas as pd
import torch

from steercurve.data.load import load_contrast, load_pairs
from steercurve.panels.judges.choosing import DEFAULT_JUDGE, DEFAULT_REVISION
from steercurve.panels.judges.entailment import EntailmentJudge
from steercurve.panels.judges.files import ModelFiles
from steercurve.panels.judges.judge import Question
from steercurve.panels.judges.sides import Sides, auc, paired_sides, threshold
from steercurve.spec.library import built_in, find_entry

judge = EntailmentJudge(ModelFiles(DEFAULT_JUDGE, Path(), DEFAULT_REVISION), lambda: torch.device("cpu"))
list(judge.score([Question("", "This loads the weights.", "short")]))


def measure(criterion, sides):
    started = time.process_time()
    scores = dict(judge.score([Question(*text, criterion) for text in sides.texts]))
    seconds = (time.process_time() - started) / len(scores)
    both = [[scores[Question(*text, criterion)] for text in side] for side in (sides.showing, sides.lacking)]
    cells = [
        sides.origin,
        criterion,
        len(sides.texts),
        f"{auc(*both):.2f}",
        f"{threshold(*both):.2f}",
        f"{seconds:.2f}",
    ]
    print("|", " | ".join(map(str, cells)), "|", flush=True)


if len(sys.argv) > 1:
    reviews = pd.read_csv(sys.argv[1], sep="\t").sample(100, random_state=0)
    texts = {label: tuple(("", text) for text in rows.Text) for label, rows in reviews.groupby("Sentiment")}
    measure("positive", Sides("cad-imdb", texts["Positive"], texts["Negative"]))
else:
    for kind in ("evals", "probes"):
        for entry in (find_entry(name, Path(), kind) for name in built_in(kind)):
            pairs, evals = entry.contents.pairs, entry.contents.evals
            for criterion in (scorer.judge for one in evals for scorer in one.scorers if scorer.judge):
                items = load_pairs(pairs, entry.folder) if pairs else load_contrast(evals[0].data, entry.folder)
                measure(criterion, paired_sides(f"{kind}/{entry.name}", items.items))
