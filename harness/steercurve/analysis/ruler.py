"""One ruler for both sides of a paired difference: a label replaces a mark only where the other side has one too.

Otherwise a judge that finds too little would give a false gain wherever only the steered answer was labelled.
"""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from steercurve.core.labels import answer_id
from steercurve.core.manifest import EvalInfo, Manifest
from steercurve.core.marks import ANSWER_KEY, OFF_TOPIC, TOPIC_UNKNOWN, counted, marked_samples
from steercurve.core.records import SETTING_COLUMNS, Records

Mask = NDArray[np.bool_]


def labelled_target(manifest: Manifest) -> EvalInfo | None:
    """The first target that a judge marks."""
    return next((info for info in manifest.panel("target") if info.headline.judge), None)


def target_answers(records: Records, info: EvalInfo) -> pd.DataFrame:
    """Its marked samples, each with its `id`, and `is_settled` where no label could change what it counts as."""
    samples = marked_samples(records)
    answers = samples[samples["eval"] == info.name]
    is_broken = answers["fault"].notna() & ~answers["fault"].isin([OFF_TOPIC, TOPIC_UNKNOWN])
    is_settled = (answers["answer"] == "") | (is_broken & (records.manifest.want == "more"))
    return answers.assign(id=list(map(answer_id, answers["prompt"], answers["answer"])), is_settled=is_settled)


class Comparisons:
    """Which of a target's answers are set against which. Every mask has an entry for each row of `answers`."""

    def __init__(self, answers: pd.DataFrame) -> None:
        self._answers = answers
        self._arm = answers.groupby(SETTING_COLUMNS, dropna=False, sort=False).ngroup().to_numpy()
        self._item = pd.factorize(answers["item"])[0]
        self._are_compared = _compared_arms(answers.drop_duplicates(SETTING_COLUMNS))

    def with_partners(self, chosen: Mask) -> Mask:
        """These answers, and those to the same prompts that they are compared with."""
        grid = np.zeros((len(self._are_compared), self._item.max() + 1), dtype=bool)  # [arms, items]
        grid[self._arm, self._item] = chosen
        return np.asarray(chosen | (self._are_compared @ grid)[self._arm, self._item])

    def unlabelled(self, labels: Collection[str]) -> Mask:
        return np.asarray(~self._answers["id"].isin(list(labels)) & ~self._answers["is_settled"])

    def disputed(self, labels: Mapping[str, bool]) -> Mask:
        """Where a label says other than the judge. One that agrees changes nothing, so it needs no partner."""
        given = self._answers["id"].map(labels).astype("boolean")
        differs = (given != self._answers["judge_mark"]).fillna(True) & given.notna()
        return np.asarray(differs & ~self._answers["is_settled"], dtype=bool)

    def waiting(self, labels: Mapping[str, bool]) -> Mask:
        """The disputed answers that keep the judge's mark, because an answer that they are compared with does."""
        disputed, by_judge = self.disputed(labels), self.unlabelled(labels)
        while (held := disputed & self.with_partners(by_judge) & ~by_judge).any():
            by_judge = by_judge | held
        return disputed & by_judge

    def needed(self, chosen: Mask, labels: Mapping[str, bool]) -> Mask:
        """The answers that have yet to be labelled before the chosen ones are marked by labels."""
        disputed = self.disputed(labels)
        while (more := self.with_partners(chosen & disputed) & ~chosen).any():
            chosen = chosen | more
        return chosen & self.unlabelled(labels)


def _compared_arms(arms: pd.DataFrame) -> Mask:
    """[arms, arms]: all with the unsteered model, and a setting with its controls, its opposite and the instruction."""
    condition, layer = arms["condition"].to_numpy(), arms["layer"].astype(str).to_numpy()
    alpha = arms["alpha"].to_numpy()
    are_compared = np.zeros((len(arms), len(arms)), dtype=bool)
    are_compared[alpha == 0] = True
    for arm in np.flatnonzero((condition == "vector") & (alpha != 0)):
        here = layer == layer[arm]
        are_compared[arm] = (condition == "prompt") | (here & (alpha == alpha[arm]))
        opposites = np.flatnonzero(here & (condition == "vector") & (alpha * alpha[arm] < 0))
        if len(opposites):
            are_compared[arm, opposites[np.abs(alpha[opposites] + alpha[arm]).argmin()]] = True
    return are_compared | are_compared.T


def rulers(records: Records, items: pd.DataFrame) -> tuple[Mask, NDArray[Any]]:
    """For these rows of a run's items: whether labels would give each its value, and its value by the judge alone."""
    info = labelled_target(records.manifest)
    if info is None:
        return np.zeros(len(items), dtype=bool), items["value"].to_numpy()
    answers = target_answers(records, info)
    rulers = answers[ANSWER_KEY].assign(
        metric=info.headline.name,
        is_label=answers["marked_by"].isin(["label"]) | answers["is_settled"],
        by_judge=counted(answers["judge_mark"], answers["fault"], records.manifest),
    )
    found = items[[*ANSWER_KEY, "metric", "value"]].merge(rulers, how="left")
    is_mark = found["is_label"].notna()
    return found["is_label"].eq(True).to_numpy(), found["by_judge"].where(is_mark, found["value"]).to_numpy()
