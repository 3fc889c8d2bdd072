"""A run's answers with their marks, as the page's script reads them."""

from typing import Any

import pandas as pd

from steercurve.analysis.run import AnalysedRun
from steercurve.analysis.targets import deciding_target
from steercurve.analysis.verdict import phrases
from steercurve.core.layers import LayerLabel
from steercurve.core.manifest import EvalInfo, Manifest
from steercurve.core.marks import ANSWER_KEY
from steercurve.core.metric import STEERED_SHARE
from steercurve.core.records import SETTING_COLUMNS
from steercurve.reporting.measures import alpha_text, is_at, is_chosen
from steercurve.reporting.tables import decimal_text, status_words

MOST_CHARACTERS = 20_000_000  # of an eval's answers: with more, a browser takes long to open the page
CONTROLS = {"forced": "steering forced on", "random": "random vector {}", "shuffled": "shuffled labels {}"}


def answer_sets(run: AnalysedRun, layer: LayerLabel) -> list[dict[str, Any]]:
    """One for each eval that has answers, the deciding target first. Each opens at `layer`."""
    manifest, samples = run.manifest, run.samples
    shares = run.items.loc[run.items.metric == STEERED_SHARE.name, [*ANSWER_KEY, "value"]]
    is_pushed = samples.alpha.abs() > 0
    samples = samples.assign(is_spared=is_pushed & samples[ANSWER_KEY].merge(shares, how="left").value.eq(0).to_numpy())
    evals = sorted(filter(None, [*manifest.evals, manifest.talk]), key=lambda info: info != deciding_target(manifest))
    statuses = {str(swept): status_words(run, swept) for swept in manifest.layers}
    sets = []
    for info in evals:
        if len(rows := samples[samples["eval"] == info.name]):
            sets.append({"name": info.name, "key": _key(info, manifest), **_columns(run, rows, layer, statuses)})
    return sets


def _key(info: EvalInfo, manifest: Manifest) -> str:
    """What the marks and scores of an eval mean."""
    metric = info.headline
    if metric.judge:
        labelling = manifest.labelling if manifest.labelling and manifest.labelling.eval == info.name else None
        test = labelling.plain_test if labelling else metric.judge
        return (
            f"Yes marks answers that {phrases.behaviour(metric, manifest)}. The score is from the judge, {test.judge}, "
            f"and above {test.threshold:.3g} is a yes{', unless labels have corrected it' if labelling else ''}. "
            "A broken or off-topic answer never counts for the vector."
        )
    if metric.kind == "yes-no":
        return f'Yes marks answers that count as "{metric.name}".'
    return f'The score is "{metric.name}", in {metric.unit}.'


def _columns(
    run: AnalysedRun, rows: pd.DataFrame, layer: LayerLabel, statuses: dict[str, dict[float, str]]
) -> dict[str, Any]:
    """The prompts, and a column of answers for the unsteered model, the instruction and each setting."""
    unsteered = rows[rows.alpha == 0].drop_duplicates("item").sort_values("item")
    asked = rows[rows.condition == "prompt"]
    steered = rows[(rows.condition != "prompt") & (rows.alpha != 0)]
    # Where there are too many, those of other layers and the controls are the ones left out.
    is_shown = is_at(steered, layer)
    order = steered.assign(later=~is_shown, control=steered.condition != "vector")
    order = order.sort_values(["control", "later", *SETTING_COLUMNS], kind="stable")
    settings: list[dict[str, Any]] = []
    start, room, left_out = None, MOST_CHARACTERS, 0
    for (condition, draw, at, alpha), answers in order.groupby(SETTING_COLUMNS, sort=False):
        is_judged = bool(is_chosen(run, answers).any())
        if (room := room - answers.text.str.len().sum()) < 0 and not is_judged:
            left_out += 1
            continue
        if condition == "vector" and str(at) == str(layer) and (start is None or alpha == _judged_alpha(run)):
            start = len(settings)
        about = statuses[str(at)][alpha] if condition == "vector" else CONTROLS[condition].format(draw + 1)
        label = f"layer {at}, α = {alpha_text(alpha)}" + (f" ({about})" if about else "")
        settings.append({"label": label, "answers": _answers(answers, unsteered)})
    turns = ["" if pd.isna(turn) else f"Turn {turn:.0f}: " for turn in unsteered.turn]
    return {
        "prompts": [turn + prompt for turn, prompt in zip(turns, unsteered.prompt, strict=True)],
        "unsteered": _answers(unsteered, unsteered),
        "asked": _answers(asked, unsteered) if len(asked) else None,
        "settings": settings,
        "start": start or 0,
        "leftOut": left_out,
    }


def _judged_alpha(run: AnalysedRun) -> float | None:
    return run.verdict.judged.alpha if run.verdict.judged else None


def _answers(rows: pd.DataFrame, prompts: pd.DataFrame) -> list[dict[str, Any] | None]:
    """In the order of the prompts."""
    by_item = {row.item: _answer(row) for row in rows.itertuples()}
    return [by_item.get(item) for item in prompts["item"]]


def _answer(row: Any) -> dict[str, Any]:
    """Its mark is as the verdict counts it, so that the marks on the page add up to the verdict's counts."""
    has_mark = not pd.isna(row.mark)
    mark = ("yes" if row.counted else "no") if has_mark and not pd.isna(row.counted) else None
    notes = ["not steered: the prompt doesn't meet the condition"] if row.is_spared else []
    if not pd.isna(row.score) and not (has_mark and row.marked_by == "scorer"):
        notes.append(f"score {decimal_text(row.score, form='.3g')}")
    if has_mark and row.marked_by not in ("judge", "scorer"):
        notes.append(f"marked by {'a' if row.marked_by == 'label' else 'the'} {row.marked_by}")
    if has_fault := not pd.isna(row.fault):
        notes.append(row.fault)
    text = row.text if row.finished else f"{row.text} […]"
    return {"text": text, "mark": mark, "note": " · ".join(notes), "faulty": has_fault}
