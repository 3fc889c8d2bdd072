"""The record of a sweep, from which every table, verdict and figure derives."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from steercurve.core.manifest import Manifest
from steercurve.core.vector import Parameters, SteeringVector

SETTING_COLUMNS = ["condition", "draw", "layer", "alpha"]
ITEM_COLUMNS = [*SETTING_COLUMNS, "panel", "eval", "item", "metric", "value"]
ITEM_COLUMNS += ["hash", "group", "weight", "label", "push"]
SAMPLE_COLUMNS = [*SETTING_COLUMNS, "eval", "item", "prompt", "text", "answer", "tokens", "finished", "spans", "turn"]


@dataclass(frozen=True, eq=False)
class Records:
    """A manifest, per-item scores, generated texts and the vector.

    `items` has a row for each setting, item and metric:

    - Under `when`, a steered row has the unsteered score of an item that doesn't meet the condition. Rows of
      condition `forced` are the vector's with every item steered.
    - `draw` numbers the `random` and `shuffled` directions from 0, and is 0 elsewhere.
    - `layer` is Int64, or text throughout (such as "3" and "3+4") if any blocks were steered together.
      `layer`, `alpha` and `push` are missing in `prompt` rows.
    - The unsteered model is `vector` at alpha 0, repeated under each layer. No other condition has alpha 0.
    - `hash` identifies the item's content. Items with the same `group` belong together and are resampled together.
    - `weight` is an item's share in a mean: a window's number of scored tokens, and for most items 1.
    - `label` is the answer that shows the behaviour in A/B and Yes/No data, and empty elsewhere.
    - A score that could not be computed is NaN or infinite.

    In `samples`, `text` is all that was generated, and `answer` is what scorers saw of it. `turn` counts from 1,
    and is missing outside conversations in which the model replies more than once. `marked_samples` adds each
    answer's mark, which only a run with labels needs to hold here.
    """

    manifest: Manifest
    items: pd.DataFrame
    samples: pd.DataFrame
    vector: SteeringVector
    parameters: Parameters = field(default_factory=dict)


def table_of(rows: Any, columns: list[str], manifest: Manifest) -> pd.DataFrame:
    """Rows as a table whose setting columns have their documented types."""
    layer_type = "string" if any(isinstance(layer, str) for layer in manifest.layers) else "Int64"
    table = pd.DataFrame(rows, columns=columns)
    for name, kind in {"draw": "int64", "layer": layer_type, "alpha": "float64"}.items():
        table[name] = table[name].astype(kind)  # one `astype` of all three takes every column apart
    return table
