"""The text behind a verdict: plain counts, and a few answers to read."""

from typing import Any

import numpy as np
import pandas as pd

from steercurve.analysis.verdict.gains import Gains
from steercurve.analysis.verdict.result import Example, Level, Tally
from steercurve.core.setting import Setting
from steercurve.core.vector import Floats

EXAMPLES = 3  # the target's first prompts, whatever became of them


def tally(gains: Gains, setting: Setting) -> Tally | None:
    metric, scores = gains.info.headline, gains.scores
    if metric.source != "text":
        return None
    return Tally(
        layer=setting.layer,
        alpha=setting.alpha,
        metric=metric.name,
        unit=metric.unit,
        is_count=metric.kind == "yes-no",
        steered=_level(scores.at(setting)),
        unsteered=_level(scores.baseline),
        instructed=_level(scores.instructed) if len(scores.instructed) else None,
    )


def examples(gains: Gains, setting: Setting, samples: pd.DataFrame) -> list[Example]:
    rows = samples[(samples["eval"] == gains.info.name) & (samples["condition"] == "vector")]
    rows = rows[rows["layer"].astype(str) == str(setting.layer)].sort_values("item", kind="stable")
    unsteered, steered = (rows[rows["alpha"] == alpha].head(EXAMPLES).itertuples() for alpha in (0, setting.alpha))
    scores = zip(gains.scores.baseline, gains.scores.at(setting)[0], strict=True)
    return [
        Example(prompt=before.prompt, unsteered=_shown(before), steered=_shown(after), scores=both)
        for before, after, both in zip(unsteered, steered, scores, strict=False)
    ]


def _shown(sample: Any) -> str:
    return str(sample.answer if sample.finished else f"{sample.answer} […]")


def _level(values: Floats) -> Level:
    known = values[np.isfinite(values)]
    return Level(mean=known.mean() if len(known) else None, scored=len(known), missing=values.size - len(known))
