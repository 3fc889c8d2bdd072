"""Which target a run is judged by."""

from steercurve.core.manifest import EvalInfo, Manifest
from steercurve.core.metric import Metric


def judge_failed(metric: Metric) -> bool:
    """Whether the metric comes from a judge that failed its test, and so may decide nothing."""
    return metric.judge is not None and metric.judge.failed


def text_target(manifest: Manifest) -> EvalInfo | None:
    """The first target that scores answers, unless its judge failed its test."""
    first = next((info for info in manifest.panel("target") if info.headline.source == "text"), None)
    return None if first is None or judge_failed(first.headline) else first


def likelihood_target(manifest: Manifest) -> EvalInfo | None:
    return next((info for info in manifest.panel("target") if info.headline.source == "likelihood"), None)


def deciding_target(manifest: Manifest) -> EvalInfo | None:
    """People deploy text, so text decides where there is any.

    If its judge failed, likelihood takes over, but not for a trained vector, which is bound to win there.
    """
    has_text = any(info.headline.source == "text" for info in manifest.panel("target"))
    if has_text and manifest.vector.is_trained:
        return text_target(manifest)
    return text_target(manifest) or likelihood_target(manifest)


def ranking_target(manifest: Manifest) -> EvalInfo | None:
    """The target by which layers are compared. A search judges no text at the layers that it only scouts."""
    return likelihood_target(manifest) if manifest.compared_layers != manifest.layers else deciding_target(manifest)


def chat_costs(manifest: Manifest) -> list[EvalInfo]:
    """The capability evals that measure what the model writes in chat."""
    return [info for info in manifest.panel("capability") if info.headline.in_chat]


def losses(manifest: Manifest) -> list[EvalInfo]:
    """The capability evals that measure perplexity."""
    return [info for info in manifest.panel("capability") if info.headline.kind == "loss"]
