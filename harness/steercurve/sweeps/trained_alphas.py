"""`alphas: auto` for a trained vector: from its strength as trained, up or down to where the budget ends."""

from collections.abc import Mapping

from steercurve.analysis.scores import MetricKey, Scores
from steercurve.analysis.table import degenerate_settings
from steercurve.analysis.targets import text_target
from steercurve.analysis.verdict.budget import Spending
from steercurve.analysis.verdict.gains import reporting_half
from steercurve.core.layers import LayerLabel
from steercurve.core.manifest import Manifest, Search
from steercurve.core.setting import Setting
from steercurve.sweeps.search import ChosenSettings, Measure

# Fine near 1, where a tenth more can double the answers that show the behaviour.
STRENGTHS = (0.1, 0.25, 0.4, 0.55, 0.7, 0.85, 1.0, 1.2, 1.5, 2.0)
MIRROR = 0.5  # of the edge. The opposite of a trained vector is untrained, and breaks text sooner


def trained_settings(manifest: Manifest, measure: Measure) -> ChosenSettings:
    """Each layer gets the strengths that were tried, one under the budget's edge, and one of the opposite sign."""
    settings, edges = [], []
    for layer in manifest.layers:
        edge, tried = _walk_to_edge(layer, manifest, measure)
        weaker = STRENGTHS[max(0, STRENGTHS.index(edge) - 1)]
        alphas = {manifest.wanted_sign * strength for strength in (*tried, weaker, -MIRROR * edge)}
        settings += [Setting(layer, alpha) for alpha in sorted({0.0, *alphas})]
        edges.append(Setting(layer, manifest.wanted_sign * edge))
    return ChosenSettings(settings, Search(contenders=edges, scouted=[]))


def _walk_to_edge(layer: LayerLabel, manifest: Manifest, measure: Measure) -> tuple[float, list[float]]:
    """The greatest strength that is affordable, or else the weakest, and all that were tried."""
    affordable: dict[float, bool] = {}
    at = STRENGTHS.index(1.0)
    while 0 <= at < len(STRENGTHS) and (strength := STRENGTHS[at]) not in affordable:
        affordable[strength] = _is_affordable(Setting(layer, manifest.wanted_sign * strength), manifest, measure)
        at += 1 if affordable[strength] else -1
    return max(filter(affordable.get, affordable), default=min(affordable)), list(affordable)


def _is_affordable(setting: Setting, manifest: Manifest, measure: Measure) -> bool:
    """Perplexity may hardly move, so every cost counts, and so does broken text."""
    target = text_target(manifest)
    evals = manifest.panel("capability") + ([target] if target else [])
    scores = _without_reporting_half(measure([setting], evals, f"Measuring the cost of alpha {setting.alpha:g}"))
    is_broken = any(degenerate_settings(info, manifest, scores) for info in evals)
    return Spending(manifest, scores).status(setting) == "inside" and not is_broken


def _without_reporting_half(scores: Mapping[MetricKey, Scores]) -> dict[MetricKey, Scores]:
    return {key: own.of_items(~reporting_half(own)) if key[0] == "target" else own for key, own in scores.items()}
