"""Chat templates that are kept for a model's processor, in files that its tokenizer doesn't read."""

import json
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError

from steercurve.core.errors import InputError, first_line

PROCESSOR_FILES = ("processor_config.json", "chat_template.json")  # in transformers' order of preference


def processor_template(location: str, revision: str | None = None) -> Any:
    """From a folder or a Hub repository. None if it has none."""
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
