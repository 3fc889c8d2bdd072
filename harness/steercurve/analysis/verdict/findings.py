"""What a reader should know beside the verdict, and what the sweep didn't measure."""

from collections.abc import Iterator, Mapping

import pandas as pd

from steercurve.analysis.scores import MetricKey, Scores
from steercurve.analysis.table import MOSTLY
from steercurve.analysis.verdict import phrases
from steercurve.analysis.verdict.budget import budgeted, has_nothing_to_lose
from steercurve.analysis.verdict.result import Verdict
from steercurve.core.manifest import EvalInfo, Finding, Manifest
from steercurve.core.metric import LENGTH_UNITS
from steercurve.stats.gate import TRUSTED_PAIRS


def findings(
    manifest: Manifest, scores: Mapping[MetricKey, Scores], results: pd.DataFrame, verdict: Verdict
) -> list[Finding]:
    """The manifest's findings, then those of the analysis that it doesn't hold already."""
    found = [
        *_gates(manifest),
        *_judges(manifest),
        *_baselines(manifest, scores, results),
        *_unread(manifest, results),
        *_probes(verdict),
        *_labels(verdict),
    ]
    known = {(finding.kind, finding.name) for finding in manifest.findings}
    return [*manifest.findings, *(finding for finding in found if (finding.kind, finding.name) not in known)]


def not_measured(manifest: Manifest) -> list[str]:
    measured = {
        "the target": manifest.panel("target"),
        "the behaviour in generated text": any(info.headline.source == "text" for info in manifest.panel("target")),
        "capability": budgeted(manifest),
        "the cost in chat": any(metric.in_chat for _, metric in budgeted(manifest)),
        "off-target probes": manifest.panel("off_target"),
        "random directions": manifest.rank_draws or manifest.band_draws,
        "the prompt baseline": manifest.instruction,
        "broken text": any(info.metrics_for("broken") for info in manifest.evals),
        "the direction's stability": manifest.vector.gates,
        "the opposite sign of alpha": min(manifest.alphas) < 0 < max(manifest.alphas),
    }
    return [name for name, present in measured.items() if not present]


def _unsteered(info: EvalInfo, results: pd.DataFrame) -> pd.Series:
    """The unsteered model's score for each of an eval's metrics."""
    rows = results[results["alpha"] == 0]
    rows = rows[(rows["panel"] == info.panel) & (rows["eval"] == info.name)]
    return rows.drop_duplicates("metric").set_index("metric")["value"]


def _gates(manifest: Manifest) -> Iterator[Finding]:
    gates = manifest.vector.gates
    if failed := [str(block) for block, gate in gates.items() if not gate.passed]:
        where = f"{'layer' if len(failed) == 1 else 'layers'} {phrases.listed(failed)}"
        message = (
            f"At {where}, two halves of the pairs agree on the direction no better than with their signs flipped at "
            "random. Add pairs, or make their contrast more consistent."
        )
        yield Finding(kind="unstable", name="gate", message=message)
    if few := [gate.pairs for gate in gates.values() if not gate.trusted]:
        message = f"With only {few[0]} pairs the stability gate can't be trusted. Use at least {TRUSTED_PAIRS}."
        yield Finding(kind="few-pairs", name="gate", message=message)


def _judges(manifest: Manifest) -> Iterator[Finding]:
    for info in manifest.evals:
        for metric in info.metrics:
            test = metric.judge
            if test and test.failed:
                consequence = "So it decides nothing."
            elif test and test.misses_most:
                consequence = "So its counts are too low: it can show a change, but can't rule one out."
            else:
                continue
            remedies = "Correct it with 'steercurve label', reword what it looks for, or try 'judge: {model: ID}'."
            message = f"For {info.name}, the judge {test.judge} {phrases.judge_test(test)}. {consequence} {remedies}"
            yield Finding(kind="judge", name=info.name, message=message)


def _baselines(manifest: Manifest, scores: Mapping[MetricKey, Scores], results: pd.DataFrame) -> Iterator[Finding]:
    for info in manifest.evals:
        unsteered = _unsteered(info, results)
        if info.chance is not None and has_nothing_to_lose(info, scores[info.panel, info.name, info.headline.name]):
            message = (
                f"Unsteered, the model scores {unsteered[info.headline.name]:.0%} on {info.name}, which can't be "
                f"told from guessing ({info.chance:.0%}). That it doesn't fall shows nothing: "
                "use easier questions, or more."
            )
            yield Finding(kind="at-chance", name=info.name, message=message)
        own = results[(results["eval"] == info.name) & (results["condition"] == "vector")]
        for metric in info.metrics:
            if metric.remedy and (most := own["value"][own["metric"] == metric.name].max()):
                message = (
                    f"{unsteered[metric.name]:.0%} of the unsteered answers to {info.name}, and up to {most:.0%} of "
                    f"the steered ones, are {metric.label}, which leaves nothing to score. {metric.remedy}"
                )
                yield Finding(kind="token-limit", name=f"{info.name} {metric.name}", message=message)
        broken = [metric for metric in info.metrics_for("broken") if not metric.remedy]
        faults = {metric.label or metric.name: unsteered[metric.name] for metric in broken}
        if sum(faults.values()) > MOSTLY:
            shares = ", ".join(f"{share:.0%} {label}" for label, share in faults.items())
            message = (
                f"Unsteered, most answers to {info.name} are broken ({shares}), so their scores say little. "
                "Sample with a temperature, or use a stronger model."
            )
            yield Finding(kind="degenerate-baseline", name=info.name, message=message)
        cut_off = sum(unsteered[metric.name] for metric in info.metrics_for("cut-off"))
        if cut_off > MOSTLY and any(metric.unit in LENGTH_UNITS for metric in info.metrics):
            message = (
                f"Unsteered, {cut_off:.0%} of the answers to {info.name} run into the token limit, so "
                "their length can hardly rise. Raise max_new_tokens."
            )
            yield Finding(kind="token-limit", name=info.name, message=message)
    for info, metric in budgeted(manifest):
        if info.chance is None and has_nothing_to_lose(info, scores[info.panel, info.name, metric.name]):
            message = (
                f"Unsteered, the model scores 0 for {metric.name} on {info.name}. That it doesn't fall shows nothing: "
                "use easier prompts, or check the scorer."
            )
            yield Finding(kind="at-chance", name=info.name, message=message)


def _unread(manifest: Manifest, results: pd.DataFrame) -> Iterator[Finding]:
    for info in manifest.evals:
        for metric in info.metrics_for("unread"):
            rows = results[(results["eval"] == info.name) & (results["metric"] == metric.name)]
            most = rows["value"].max()
            if most > 0:
                unsteered = _unsteered(info, results)[metric.name]
                message = (
                    f"{unsteered:.1%} of the unsteered answers to {info.name}, and up to {most:.1%} under a setting, "
                    "give no one number or letter, and count as wrong. Ask for a form such as 'The answer is ...', "
                    "or add 'fewshot' examples."
                )
                yield Finding(kind="unread", name=info.name, message=message)


def _probes(verdict: Verdict) -> Iterator[Finding]:
    for probe in phrases.side_effects(verdict):
        band = "with no random directions there to set it against"
        if probe.band_alpha is not None:
            band = f"and at alpha {probe.band_alpha:+g} it moves further than under any random direction"
        name, change = phrases.probe_name(probe, verdict), phrases.amount(probe.change, probe.unit)
        yield Finding(kind="off-target", name=probe.eval, message=f"The probe {name} moves by {change}, {band}.")


def _labels(verdict: Verdict) -> Iterator[Finding]:
    by_label = verdict.reliability.by_label if verdict.reliability else {}
    rising = [f"'{label}'" for label, slopes in by_label.items() if slopes.mean.is_positive]
    falling = [f"'{label}'" for label, slopes in by_label.items() if slopes.mean.is_negative]
    if rising and falling:
        message = (
            f"The behaviour rises where its answer is {phrases.listed(rising)} and falls where it is "
            f"{phrases.listed(falling)}, so the vector steers the answer's label."
        )
        yield Finding(kind="confound", name="label-bias", message=message)
