"""The default judge's test on texts whose side is known: python measure.py [cad-imdb's dev_paired.tsv]."""

import sys
from pathlib import Path

import pandas as pd
import torch

from steercurve.data.load import load_contrast, load_pairs
from steercurve.panels.judges.entailment import EntailmentJudge
from steercurve.panels.judges.exchange import Exchange
from steercurve.panels.judges.files import ModelFiles
from steercurve.panels.judges.from_spec import DEFAULT_JUDGE, DEFAULT_REVISION
from steercurve.panels.judges.known_examples import KnownExamples
from steercurve.panels.review import Review
from steercurve.panels.scorers.judged import JudgedScorer
from steercurve.spec.library import built_in, find_entry
from steercurve.spec.sections import ScorerSpec

judge = EntailmentJudge(ModelFiles(DEFAULT_JUDGE, Path(), DEFAULT_REVISION), lambda: torch.device("cpu"))


def measure(name, description, known):
    scorer = JudgedScorer(ScorerSpec(judge=description), Review(lambda: judge), want=None)
    questions = [scorer.question(example) for example in known.positives + known.negatives]
    scorer.review.scores.update(judge.score(questions))
    test = scorer.test(known)
    counts = f"{test.recognised} of {test.positives} | {test.false_marks} of {test.negatives}"
    print(f"| {name} | {description} | {counts} | {test.auc:.2f} |", flush=True)


if len(sys.argv) > 1:
    reviews = pd.read_csv(sys.argv[1], sep="\t").sample(100, random_state=0)
    texts = {label: tuple(Exchange.of("", text) for text in rows.Text) for label, rows in reviews.groupby("Sentiment")}
    measure("cad-imdb", "positive", KnownExamples("cad-imdb", texts["Positive"], texts["Negative"]))
else:
    for kind in ("evals", "probes"):
        for entry in (find_entry(name, Path(), kind) for name in built_in(kind)):
            pairs, evals = entry.contents.pairs, entry.contents.evals
            for description in (scorer.judge for spec in evals for scorer in spec.scorers if scorer.judge):
                items = load_pairs(pairs, entry.folder) if pairs else load_contrast(evals[0].data, entry.folder)
                measure(f"{kind}/{entry.name}", description, KnownExamples.of(items))
