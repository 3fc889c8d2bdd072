"""Finding the files of a model, a judge or an adapter, and saying why they can't be loaded."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import transformers
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError, GatedRepoError

from steercurve.core.errors import InputError, RunError, first_line
from steercurve.core.files import typed_path
from steercurve.core.text_files import opened_bytes
from steercurve.engine.batching import LESS_MEMORY, is_out_of_memory

PROCESSOR_FILES = ("processor_config.json", "chat_template.json")  # in transformers' order of preference


def locate(name: str, folder: Path) -> str:
    """A folder beside the sweep file if there is one by that name, and otherwise a Hub id."""
    local = folder / typed_path(name)
    if local.is_dir():
        return str(local)
    if name.startswith((".", "/", "~")) or Path(name).is_dir():
        raise InputError(f"there is no folder '{name}' relative to the sweep file; correct the path")
    return name


def require_all_weights(what: str, loading: dict[str, Any]) -> None:
    if missing := sorted(loading["missing_keys"]):
        raise InputError(
            f"{what} lacks {len(missing)} weight(s), such as {missing[0]}, which would be filled at random; "
            "use a complete checkpoint that was trained for this task"
        )


def _refuse_lfs_pointers(folder: Path) -> None:
    for path in sorted(filter(Path.is_file, folder.glob("*"))):
        with opened_bytes(path, str(path)):  # which refuses a pointer
            pass


@contextmanager
def explaining_failure(what: str, folder: Path | None = None) -> Iterator[None]:
    """Load quietly, and turn the many ways in which loading fails into one line."""
    verbosity = transformers.logging.get_verbosity()
    had_bars = transformers.logging.is_progress_bar_enabled()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise RunError(f"{what} doesn't fit in memory; {LESS_MEMORY}") from error
        if isinstance(error, GatedRepoError) or isinstance(error.__cause__, GatedRepoError):
            raise InputError(f"{what} is gated; accept its terms on the Hub, then run 'hf auth login'") from error
        if "trust_remote_code" in str(error):
            remedy = "set model.trust_remote_code, or for ask and convert, pass --trust-remote-code"
            raise InputError(f"{what} runs its own code; if you trust it, {remedy}") from error
        if folder:
            _refuse_lfs_pointers(folder)
        raise InputError(f"{what} can't be loaded ({first_line(error)}); check the Hub id or folder") from error
    finally:
        transformers.logging.set_verbosity(verbosity)
        if had_bars:
            transformers.logging.enable_progress_bar()


def processor_template(location: str, revision: str | None = None) -> Any:
    """The chat template that a folder or Hub repository keeps for a processor, where the tokenizer doesn't look."""
    for name in PROCESSOR_FILES:
        try:
            path = (
                Path(location, name) if Path(location).is_dir() else hf_hub_download(location, name, revision=revision)
            )
            template = json.loads(Path(path).read_bytes()).get("chat_template")
        except (FileNotFoundError, EntryNotFoundError):
            continue
        except json.JSONDecodeError as error:
            raise InputError(f"{name} of '{location}' isn't JSON ({first_line(error)}); mend it") from error
        if template:
            return template
    return None
