"""Which answers to label next: first a spread of them, and then those on which the claim rests."""

from collections import Counter
from collections.abc import Mapping
from itertools import cycle

import numpy as np
import pandas as pd
from scipy.special import logit

from steercurve.analysis.ruler import Comparisons, Mask, target_answers
from steercurve.analysis.run import AnalysedRun
from steercurve.core.hashing import content_hash
from steercurve.core.labels import FIRST_LABELS
from steercurve.core.manifest import EvalInfo

SCORE_BANDS = 4
SUREST = 1e-4  # scores nearer than this to 0 or 1 are all alike


class LabelQueue:
    """Answers are named by their ids, which are hashes. So in that order they are shuffled."""

    def __init__(self, run: AnalysedRun, info: EvalInfo) -> None:
        self._answers = answers = target_answers(run.records, info)
        self._run, self._info, self._comparisons = run, info, Comparisons(answers)
        self._spread = spread(answers.assign(setting=_settings(answers))[~answers["is_settled"]])
        self._prompt_order = dict(zip(answers["id"], map(content_hash, answers["prompt"]), strict=True))

    def first(self, labels: Mapping[str, bool]) -> list[str]:
        """From these a corrected judge is fitted."""
        return [name for name in self._spread if name not in labels]

    def for_claim(self, labels: Mapping[str, bool]) -> list[str]:
        """By whole prompts. Where the judge has failed its test, every setting of the vector follows."""
        needed = self._comparisons.needed(self._comparisons.with_partners(self._claimed()), labels)
        if not needed.any() and (test := self._info.headline.judge) and test.failed:
            needed = self._comparisons.needed(deciding_answers(self._answers), labels)
        return sorted(set(self._answers["id"][needed]), key=lambda name: (self._prompt_order[name], name))

    def _claimed(self) -> Mask:
        """The steered answers that the verdict counts."""
        verdict, answers = self._run.verdict, self._answers
        claimed = np.zeros(len(answers), dtype=bool)
        for setting in filter(None, (verdict.judged, verdict.answers_elsewhere)):
            at_layer = answers["layer"].astype(str) == str(setting.layer)
            claimed |= np.asarray(at_layer & (answers["alpha"] == setting.alpha))
        return np.asarray(claimed & (answers["condition"] == "vector"))


def deciding_answers(answers: pd.DataFrame) -> Mask:
    """All but the controls'. Once labels mark these, no choice of a setting rests on the judge."""
    return np.asarray(answers["condition"].isin(["vector", "prompt"]))


def _settings(answers: pd.DataFrame) -> pd.Series:
    """A name for each answer's setting. The controls share one, or they would take most of the turns."""
    names = answers["condition"] + answers["layer"].astype(str).fillna("") + answers["alpha"].astype(str).fillna("")
    return names.where(deciding_answers(answers), "control").mask(answers["alpha"] == 0, "unsteered")


def spread(answers: pd.DataFrame) -> list[str]:
    """As many from each band of the judge's scores, each from the setting and the prompt that have had fewest.

    The bands are equally wide in log-odds, so that a side which is rare still gets its share.
    """
    answers = answers.sort_values("id", kind="stable").drop_duplicates("id")
    if len(answers) <= FIRST_LABELS:
        return list(answers["id"])
    odds = logit(answers["score"].fillna(0.5).clip(SUREST, 1 - SUREST))
    pool = answers.assign(band=pd.cut(odds, SCORE_BANDS, labels=False))
    bands = [list(band.itertuples()) for _, band in pool.groupby("band")]
    settings: Counter[str] = Counter()
    prompts: Counter[str] = Counter()
    chosen: list[str] = []
    for band in cycle(reversed(bands)):
        if len(chosen) == FIRST_LABELS:
            break
        if band:
            answer = min(band, key=lambda answer: (settings[answer.setting], prompts[answer.prompt]))
            band.remove(answer)
            chosen.append(answer.id)
            settings[answer.setting] += 1
            prompts[answer.prompt] += 1
    return sorted(chosen)
