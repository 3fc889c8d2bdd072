"""A model as a plain Hugging Face folder, which appears whole or not at all."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from steercurve.core.errors import InputError, RunError, first_line
from steercurve.core.writing import writing_to

RECORD = "steering.json"  # says what was folded in, and which of the folder's files are ours
SCRATCH = ".partial-checkpoint"
CONFIG = "config.json"
SHARD_BYTES = 2 * 10**9
TOKENIZER_FILES = ("tokenizer*", "*.model", "vocab.*", "merges.txt", "special_tokens_map.json", "added_tokens.json")
OTHER_FILES = ("generation_config.json", "*processor_config.json", "LICEN[SC]E*", "NOTICE*", "USE_POLICY*")


def check_folder(folder: Path, overwrite: bool) -> None:
    """Even with `overwrite`, only a checkpoint of ours is replaced: any other folder may hold the model itself."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise InputError(f"{folder} is a file; give --out a folder for the checkpoint")
    if _our_files(folder):
        if not overwrite:
            raise InputError(f"{folder} holds a checkpoint; give another --out, or --overwrite to replace it")
    elif any(path.name != SCRATCH and path.name != ".DS_Store" for path in folder.iterdir()):
        raise InputError(f"{folder} holds other files; give --out a new or empty folder")


@contextmanager
def filling(folder: Path, record: Mapping[str, object]) -> Iterator[Path]:
    """Yield a scratch folder, whose files take the place of an earlier checkpoint's once the block has succeeded.

    The scratch folder is inside `folder`, which may be a link or a mounted disk and so can't be swapped for another.
    """
    scratch, is_new = folder / SCRATCH, not folder.exists()
    with writing_to(folder):
        shutil.rmtree(scratch, ignore_errors=True)  # what a killed process left
        scratch.mkdir(parents=True)
    try:
        yield scratch
        names = sorted(path.name for path in scratch.iterdir())
        (scratch / RECORD).write_text(json.dumps({**record, "files": names}, indent=2) + "\n", encoding="utf-8")
        _install(scratch, folder, names)
    except OSError as error:
        raise RunError(f"{folder} couldn't be written ({error.strerror or error}); nothing of it is left") from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        if is_new and not any(folder.iterdir()):
            folder.rmdir()


def _install(scratch: Path, folder: Path, names: list[str]) -> None:
    """The configuration goes first and comes last, so that no mixture of two checkpoints can be loaded."""
    earlier = _our_files(folder)
    if theirs := [name for name in names if name not in earlier and (folder / name).exists()]:
        raise InputError(f"{folder / theirs[0]} is in the way; move it, or give another --out")
    for name in sorted(earlier, key=lambda name: name != CONFIG):
        _remove(folder / name)
    for name in [RECORD, *sorted(names, key=lambda name: name == CONFIG)]:
        (scratch / name).replace(folder / name)


def _remove(path: Path) -> None:
    if path.is_dir():  # a tokenizer with several chat templates keeps them in a folder
        shutil.rmtree(path)
    else:
        path.unlink()


def _our_files(folder: Path) -> set[str]:
    """The names that are both in the folder and in its record."""
    try:
        listed = {RECORD, *json.loads((folder / RECORD).read_bytes())["files"]}
    except (OSError, ValueError, KeyError, TypeError):
        return set()
    return listed & {path.name for path in folder.iterdir()}


def save_model(
    model: Any, tokenizer: Any, source: Path, folder: Path, *, switch: str | None, has_sources_tokenizer: bool
) -> None:
    """Write the weights a shard at a time, with the small files of the `source` folder as they are there.

    transformers would rewrite those in its newest form, which other tools misread: mlx-lm, finding no `rope_theta`,
    silently takes a default. `switch` is a key of the configuration that was turned on.
    """
    try:
        model.save_pretrained(folder, max_shard_size=SHARD_BYTES)
        tokenizer.save_pretrained(folder)
    except Exception as error:  # safetensors and tokenizers report a full disk by exceptions of their own
        if "os error" not in str(error):
            raise
        raise OSError(first_line(error)) from error
    for pattern in OTHER_FILES + TOKENIZER_FILES * has_sources_tokenizer:
        for path in filter(Path.is_file, source.glob(pattern)):
            shutil.copyfile(path, folder / path.name)
    _keep_sources_keys(source / CONFIG, folder / CONFIG, switch)
    for shard in folder.glob("*.safetensors"):  # which are written for their owner alone, and a server may be another
        shutil.copymode(folder / CONFIG, shard)


def _keep_sources_keys(source: Path, saved: Path, switch: str | None) -> None:
    original, config = (json.loads(path.read_bytes()) for path in (source, saved))
    if original.get("model_type") == config["model_type"]:  # otherwise the text model was taken out of a larger one
        config = original | {key: config[key] for key in config if key in original or key in ("dtype", switch)}
    config["torch_dtype"] = config["dtype"]
    saved.write_text(json.dumps(config, indent=2, sort_keys=True) + "\n", encoding="utf-8")
