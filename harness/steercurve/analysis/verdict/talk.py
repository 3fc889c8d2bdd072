"""Whether a setting holds up in longer conversations."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from steercurve.analysis.scores import MetricKey, Scores
from steercurve.analysis.table import broken_answers, degenerate_settings
from steercurve.analysis.verdict.result import Talk, TalkResult
from steercurve.core.manifest import Manifest


def talk_of(manifest: Manifest, scores: Mapping[MetricKey, Scores]) -> Talk | None:
    """None if they weren't held at any setting."""
    info = manifest.talk
    if info is None or (info.panel, info.name, info.headline.name) not in scores:
        return None
    broken = broken_answers(info, scores)
    assert broken is not None
    arms = broken.settings.assign(
        broken=np.sum(broken.values != 0, axis=1),  # a reply that overflowed is NaN, and counts
        holds=~broken.settings.index.isin(degenerate_settings(info, manifest, scores)),
    ).to_dict("records")
    steered = [arm for arm in arms if arm["condition"] == ("forced" if manifest.when else "vector") and arm["alpha"]]
    asked: dict[Hashable, Any] = next((arm for arm in arms if arm["condition"] == "prompt"), {})
    return Talk(
        conversations=broken.design.groups,
        replies=info.items,
        unsteered=next(arm["broken"] for arm in arms if arm["alpha"] == 0),
        instructed=asked.get("broken"),
        instruction_holds=asked.get("holds"),
        tried=sorted(map(TalkResult.model_validate, steered), key=lambda result: -abs(result.alpha)),
    )
