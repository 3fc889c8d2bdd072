"""The rules that have changed since the runs of format 1 were scored, and that bear on a run's numbers."""

import pandas as pd

from steercurve.directions.extraction import Fitted
from steercurve.panels.scorers.building import EMPHASIS
from steercurve.sweeps.study import Study


def changed_rules(study: Study, fitted: Fitted, items: pd.DataFrame, samples: pd.DataFrame) -> list[str]:
    recipe, encoder = study.recipe, study.recipe.checkpoint.encoder
    templated = encoder.templated or any(one.templated for one in study.evals)
    matchers = [one.name for one in study.evals if any(each.words or each.patterns for each in one.spec.scorers)]
    yes_no = [metric.name for one in study.evals for metric in one.metrics if metric.kind == "yes-no"]
    has_sinks = fitted.parameters.get("sink_norms") or any(one.name.startswith("sinks") for one in fitted.findings)
    applies = {
        "completions are scored where the chat template puts a finished answer": templated and encoder.moves_answer,
        "reasoning is kept from scorers whatever marks it": len(samples) and encoder.may_reason,
        "attention sinks are spared": has_sinks,
        "a prompt pair lands on the user's words": recipe.method.follows_words,
        "an adapter's own tokenizer is used, and quantised weights don't round it away": recipe.checkpoint.spec.adapter,
        "choices that tie share the credit": (items["value"][items["metric"].isin(yes_no)] % 1 > 0).any(),
        "words match through Markdown's marks": any(
            map(EMPHASIS.search, samples["text"][samples["eval"].isin(matchers)])
        ),
    }
    return [rule for rule, does in applies.items() if does]
