"""Each answer's mark, and what it counts as."""

import numpy as np
import pandas as pd

from steercurve.core.manifest import EvalInfo, Manifest
from steercurve.core.metric import RAW_SUFFIX
from steercurve.core.records import SETTING_COLUMNS, Records

ANSWER_KEY = [*SETTING_COLUMNS, "eval", "item"]
# All are about the first metric of the answer's eval, and are missing where they don't apply.
MARK_TYPES = {
    "score": "float64",  # the judge's own, whatever labels say, or else the scorer's
    "mark": "boolean",  # the yes or no that stands
    "marked_by": "string",  # "judge", "corrected judge", "label" or "scorer"
    "judge_mark": "boolean",  # by the judge that is in use, corrected or not
    "label_mark": "boolean",  # not `label`, which in the items is another thing, and would spoil a join of the two
    "fault": "string",  # why the answer can't count for the vector
    "counted": "float64",  # its value in the items
}
OFF_TOPIC, TOPIC_UNKNOWN = "off topic", "topic unknown"


def marked_samples(records: Records) -> pd.DataFrame:
    """The samples with the columns of `MARK_TYPES`. Until there are labels, those follow from the items."""
    samples, manifest = records.samples, records.manifest
    if "mark" in samples:
        return samples
    evals = filter(None, [*manifest.evals, manifest.talk])
    marks = [_marks(records, info) for info in evals if (samples["eval"] == info.name).any()]
    table = pd.concat(marks) if marks else pd.DataFrame()
    return samples.join(table.reindex(index=samples.index, columns=list(MARK_TYPES)).astype(MARK_TYPES))


def counted(marks: pd.Series, faults: pd.Series, manifest: Manifest) -> pd.Series:
    """A target's marks as 1 and 0, by the rule of `JudgedScorer.count`: a faulty answer never counts for the vector."""
    values = marks.astype("float64")
    if manifest.want == "less":
        return values.mask(faults.notna() & (values == 0))
    is_unknown = faults.isin([TOPIC_UNKNOWN])
    return values.mask(is_unknown & (values == 1)).mask(faults.notna() & ~is_unknown, 0.0)


def _marks(records: Records, info: EvalInfo) -> pd.DataFrame:
    answers = records.samples.loc[records.samples["eval"] == info.name, ANSWER_KEY]
    items = records.items.loc[records.items["eval"] == info.name, [*ANSWER_KEY, "metric", "value"]]
    scores = answers.assign(answer=answers.index).merge(items[np.isfinite(items["value"])])

    def values(metric: str) -> pd.Series:
        own = scores["metric"] == metric
        return pd.Series(scores["value"][own].to_numpy(), scores["answer"][own].to_numpy()).reindex(answers.index)

    headline, count = info.headline, values(info.headline.name)
    marks = pd.DataFrame({"score": count, "counted": count, "fault": None})
    if headline.judge:
        marks["score"] = values(headline.name + RAW_SUFFIX)
        mark = (marks["score"] > headline.judge.threshold).astype("boolean").mask(marks["score"].isna())
        marks = marks.assign(mark=mark, judge_mark=mark, marked_by="judge")
        # A mark that wasn't counted as it stands is of a faulty answer.
        overruled = mark.notna() & (mark.astype("float64") != count)
        marks.loc[overruled, "fault"] = OFF_TOPIC
        marks.loc[overruled & mark & count.isna(), "fault"] = TOPIC_UNKNOWN
    elif headline.kind == "yes-no":
        marks = marks.assign(mark=(count > 0).astype("boolean").mask(count.isna()), marked_by="scorer")
    for metric in info.metrics_for("broken"):
        marks.loc[values(metric.name) > 0, "fault"] = metric.label or metric.name
    return marks
