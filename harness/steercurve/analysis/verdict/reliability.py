"""Whether steering moves every item, or only their average."""

import numpy as np
from numpy.typing import NDArray

from steercurve.analysis.verdict.result import Estimate, Reliability, Slopes
from steercurve.analysis.verdict.selection import Selection
from steercurve.core.layers import LayerLabel
from steercurve.core.setting import Setting
from steercurve.stats.intervals import Design


def reliability(selection: Selection, layer: LayerLabel) -> Reliability | None:
    """Each item's least-squares slope over the chosen layer's sound alphas and 0.

    It is taken in the first target whose scores are smooth enough to have one: numbers from likelihoods.
    """
    targets = selection.manifest.panel("target")
    info = next((one for one in targets if (one.headline.source, one.headline.kind) == ("likelihood", "number")), None)
    if info is None:
        return None
    scores = selection.scores[info.panel, info.name, info.headline.name]
    alphas = np.array([0.0, *(alpha for at, alpha in selection.sound if at == layer)])
    changes = np.vstack([scores.at(Setting(layer, alpha)) for alpha in alphas]) - scores.baseline  # [alphas, N]
    centred = alphas - alphas.mean()
    slopes = centred @ changes / (centred @ centred)

    def summarised(kept: NDArray[np.bool_]) -> Slopes:
        design = Design(scores.groups[kept])
        wrong_way = design.score((selection.manifest.effect * slopes[kept] < 0).astype(np.float64))
        return Slopes(
            items=int(kept.sum()), mean=Estimate.of(design.mean(slopes[kept])), wrong_way=Estimate.of(wrong_way)
        )

    return Reliability(
        eval=info.name,
        unit=info.headline.unit,
        layer=layer,
        overall=summarised(np.ones(len(slopes), dtype=bool)),
        by_label={label: summarised(scores.labels == label) for label in sorted(set(scores.labels) - {""})},
        slopes=slopes.tolist(),
    )
