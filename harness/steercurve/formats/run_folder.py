"""A run's records on disk."""

import json
import re
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from steercurve.core.errors import InputError, UnfinishedRunError, first_line
from steercurve.core.manifest import FORMAT_VERSION, Manifest
from steercurve.core.marks import MARK_TYPES, marked_samples
from steercurve.core.metric import (
    CHOICE_METRICS,
    CONTRAST_METRICS,
    HEALTH_METRICS,
    LEAST_AUC,
    PERPLEXITY_METRICS,
    Metric,
    scorer_metric,
)
from steercurve.core.records import ITEM_COLUMNS, SAMPLE_COLUMNS, Records, table_of
from steercurve.core.vector import Parameters
from steercurve.formats.attempts import UNFINISHED
from steercurve.formats.native import load_vector, save_vector

# A new run that is whole and on the disk. Its files are being moved into place, and meanwhile are read from here.
READY = Path(UNFINISHED, "ready")
THINKING = re.compile(r"^.*</think>|<think>.*", re.DOTALL)
RECORD_FILES = ("items.parquet", "samples.jsonl", "vector.safetensors", "method.safetensors", "manifest.json")


def load_records(folder: Path) -> Records:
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
            samples = _samples_table([_with_answer(json.loads(line)) for line in lines], manifest)
        path = record_path(folder, "method.safetensors")
        parameters: Parameters = {}
        arrays = load_file(path) if path.exists() else {}
        for key, values in arrays.items():
            name, _, block = key.partition(".")
            parameters.setdefault(name, {})[int(block)] = values
        if manifest.when and "when" not in parameters:
            raise ValueError("the condition of 'when' isn't there")
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
        raise InputError(f"{path} is missing or damaged ({first_line(error)}); repeat the sweep") from error
    return Records(manifest, items, samples, load_vector(record_path(folder, "vector.safetensors")), parameters)


def save_records(records: Records, folder: Path) -> None:
    records.items.to_parquet(folder / "items.parquet", index=False)
    samples = marked_samples(records)
    rows = samples.astype(object).where(samples.notna(), None).to_dict("records")
    lines = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    (folder / "samples.jsonl").write_text(lines, encoding="utf-8")
    save_vector(records.vector, folder / "vector.safetensors")
    arrays = {f"{name}.{block}": array for name, found in records.parameters.items() for block, array in found.items()}
    if arrays:
        (folder / "method.safetensors").write_bytes(save(arrays))
    manifest = records.manifest.model_copy(update={"format_version": FORMAT_VERSION})
    (folder / "manifest.json").write_text(manifest.model_dump_json(indent=2) + "\n", encoding="utf-8")


def record_path(folder: Path, name: str) -> Path:
    return folder / READY / name if (folder / READY / name).exists() else folder / name


def read_manifest(path: Path) -> Manifest:
    fields = json.loads(path.read_bytes())
    if fields["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {fields['format_version']}, and this release reads up to {FORMAT_VERSION}; "
            "upgrade steercurve"
        )
    if fields["format_version"] == 1:
        fields = _from_format_1(fields)
    if fields["format_version"] == 2:
        fields = _from_format_2(fields)
    return Manifest.model_validate(fields)


def _samples_table(rows: list[dict[str, Any]], manifest: Manifest) -> pd.DataFrame:
    """Without labels, the marks follow from the items, in runs of every format."""
    if manifest.labelling is None:
        return table_of(rows, SAMPLE_COLUMNS, manifest)
    return table_of(rows, [*SAMPLE_COLUMNS, *MARK_TYPES], manifest).astype(MARK_TYPES)


def _with_answer(sample: dict[str, Any]) -> dict[str, Any]:
    """Format 1 kept only the whole text, of which its scorers saw what follows the thinking."""
    return sample if "answer" in sample else sample | {"answer": THINKING.sub("", sample["text"]).strip()}


def _from_format_2(fields: dict[str, Any]) -> dict[str, Any]:
    """Its judges were tested by their AUC, and its marks stay those of the thresholds that were fitted."""
    for stored in fields["evals"]:
        for metric in stored["metrics"]:
            if (test := metric.get("judge")) and test["auc"] is not None:
                test |= {"is_fitted": True, "failed": test["auc"] < LEAST_AUC}
    return fields | {"scoring_rules": 2}


def _from_format_1(fields: dict[str, Any]) -> dict[str, Any]:
    written = fields["spec"].get("method", {})
    options = {key: value for key, value in written.items() if key != "name" and value is not None}
    if options.get("top") == 16:  # its default, which later formats leave out
        del options["top"]
    return fields | {
        "scoring_rules": 1,
        "evals": [stored | {"metrics": metrics_of_format_1(stored)} for stored in fields["evals"]],
        "settings": list(product(fields["layers"], fields["alphas"])),
        "method_options": options,
        "exportable": fields.get("method", "add") == "add",
    }


def metrics_of_format_1(stored: dict[str, Any]) -> list[Metric]:
    """Those of an eval in a format-1 manifest, which gave only their names and units, and which are scorers'."""
    built_in = (*CONTRAST_METRICS, *CHOICE_METRICS, *PERPLEXITY_METRICS, *HEALTH_METRICS)
    known = {metric.name: metric for metric in built_in}
    scorers = stored.get("scorers", [])
    return [scorer_metric(name, unit) if name in scorers else known[name] for name, unit in stored["units"].items()]
