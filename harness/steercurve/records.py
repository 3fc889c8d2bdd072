"""The record of a sweep, from which every table, verdict and figure derives."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import pandas as pd
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from steercurve.attempts import UNFINISHED
from steercurve.errors import InputError, UnfinishedRunError, first_line
from steercurve.manifest import FORMAT_VERSION, Manifest
from steercurve.metric import metrics_of_format_1
from steercurve.vectors.native import load_vector, save_vector
from steercurve.vectors.vector import Parameters, SteeringVector

SETTING_COLUMNS = ["condition", "draw", "layer", "alpha"]
ITEM_COLUMNS = [*SETTING_COLUMNS, "panel", "eval", "item", "metric", "value"]
ITEM_COLUMNS += ["hash", "group", "weight", "label", "push"]
SAMPLE_COLUMNS = [*SETTING_COLUMNS, "eval", "item", "prompt", "text", "tokens", "finished", "spans"]
# A new run that is whole and on the disk. Its files are being moved into place, and meanwhile are read from here.
READY = Path(UNFINISHED, "ready")
RECORD_FILES = ("items.parquet", "samples.jsonl", "vector.safetensors", "method.safetensors", "manifest.json")


@dataclass(frozen=True, eq=False)
class Records:
    """A manifest, per-item scores, generated texts and the vector.

    `items` has a row for each setting, item and metric:

    - `draw` numbers the `random` and `shuffled` directions from 0, and is 0 elsewhere.
    - `layer` is Int64, or text throughout (such as "3" and "3+4") if any blocks were steered together.
      `layer`, `alpha` and `push` are missing in `prompt` rows.
    - The unsteered model is `vector` at alpha 0, repeated under each layer. No other condition has alpha 0.
    - `hash` identifies the item's content. Items with the same `group` belong together and are resampled together.
    - `weight` is a window's number of scored tokens, and 1 elsewhere.
    - `label` is the answer that shows the behaviour in A/B and Yes/No data, and empty elsewhere.
    - A score that could not be computed is NaN or infinite.
    """

    manifest: Manifest
    items: pd.DataFrame
    samples: pd.DataFrame
    vector: SteeringVector
    parameters: Parameters = field(default_factory=dict)

    @classmethod
    def load(cls, folder: Path) -> Self:
        path = record_path(folder, "manifest.json")
        if not path.is_file() and (folder / UNFINISHED).exists():
            raise UnfinishedRunError(f"{folder} holds an unfinished run; repeat its sweep command to finish it")
        if not path.is_file():
            raise InputError(f"{folder} is not a run folder: it has no manifest.json")
        try:
            manifest = read_manifest(path)
            path = record_path(folder, "items.parquet")
            items = pd.read_parquet(path, columns=ITEM_COLUMNS)
            path = record_path(folder, "samples.jsonl")
            with path.open(encoding="utf-8") as lines:
                samples = table_of([json.loads(line) for line in lines], SAMPLE_COLUMNS, manifest)
            path = record_path(folder, "method.safetensors")
            parameters: Parameters = {}
            for key, values in (load_file(path) if path.exists() else {}).items():
                name, _, block = key.partition(".")
                parameters.setdefault(name, {})[int(block)] = values
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
            raise InputError(f"{path} is missing or damaged ({first_line(error)}); repeat the sweep") from error
        return cls(manifest, items, samples, load_vector(record_path(folder, "vector.safetensors")), parameters)

    def save(self, folder: Path) -> None:
        self.items.to_parquet(folder / "items.parquet", index=False)
        rows = self.samples.astype(object).where(self.samples.notna(), None).to_dict("records")
        lines = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        (folder / "samples.jsonl").write_text(lines, encoding="utf-8")
        save_vector(self.vector, folder / "vector.safetensors")
        arrays = {f"{name}.{block}": array for name, found in self.parameters.items() for block, array in found.items()}
        if arrays:
            (folder / "method.safetensors").write_bytes(save(arrays))
        manifest = self.manifest.model_copy(update={"format_version": FORMAT_VERSION})
        (folder / "manifest.json").write_text(manifest.model_dump_json(indent=2) + "\n", encoding="utf-8")


def record_path(folder: Path, name: str) -> Path:
    return folder / READY / name if (folder / READY / name).exists() else folder / name


def table_of(rows: Any, columns: list[str], manifest: Manifest) -> pd.DataFrame:
    """Rows as a table whose setting columns have their documented types."""
    layer_type = "string" if any(isinstance(layer, str) for layer in manifest.layers) else "Int64"
    return pd.DataFrame(rows, columns=columns).astype({"draw": "int64", "layer": layer_type, "alpha": "float64"})


def read_manifest(path: Path) -> Manifest:
    fields = json.loads(path.read_bytes())
    if fields["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {fields['format_version']}, and this release reads up to {FORMAT_VERSION}; "
            "upgrade steercurve"
        )
    if fields["format_version"] == 1:
        fields["evals"] = [stored | {"metrics": metrics_of_format_1(stored)} for stored in fields["evals"]]
        written = fields["spec"].get("method", {})
        options = {key: value for key, value in written.items() if (key, value) not in (("top", 16), ("level", None))}
        options.pop("name", None)
        fields |= {"method_options": options, "exportable": fields.get("method", "add") == "add"}
    return Manifest.model_validate(fields)
