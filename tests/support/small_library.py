"""The built-in evals and probes with their first rows only."""

import shutil
from importlib.resources import files
from pathlib import Path

import yaml

from steercurve.spec import library


def install(monkeypatch, folder):
    """Those that read the Hub read `corpus.txt` and `arc-easy/test.jsonl` in this folder instead."""
    for kind in ("evals", "probes"):
        _shrink(Path(str(files(f"steercurve.{kind}"))), folder / "library" / kind)
    monkeypatch.setattr(library, "files", lambda package: folder / "library" / package.rpartition(".")[2])


def _shrink(source, folder):
    shutil.copytree(source, folder)
    for path in folder.rglob("*.jsonl"):
        path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[: 6 if path.stem == "pairs" else 2]))
    for path in folder.rglob("*.txt"):
        path.write_text(path.read_text()[:60])
    for path in folder.glob("*/eval.yaml"):
        contents = yaml.safe_load(path.read_text())
        for evaluation in contents["evals"]:
            if isinstance(evaluation.get("data"), dict) and "hub" in evaluation["data"]:
                local = "corpus.txt" if evaluation["kind"] == "perplexity" else "arc-easy/test.jsonl"
                evaluation["data"] = f"../../../{local}"
        path.write_text(yaml.safe_dump(contents))
