"""Loading a model in stages, so that a sweep can be checked against it before its weights are read."""

import copy
import time
from collections.abc import Iterable
from contextlib import AbstractContextManager
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, Protocol

import transformers
from huggingface_hub import hf_hub_download
from pydantic import BaseModel

from steercurve.core.errors import InputError, RunError
from steercurve.core.files import typed_path
from steercurve.core.hashing import content_hash
from steercurve.core.manifest import ModelInfo
from steercurve.core.model_spec import ModelSpec
from steercurve.engine.adapter import Adapter
from steercurve.engine.devices import is_fast_in_bfloat16, pick_device
from steercurve.engine.loading import explaining_failure, locate, processor_template, require_all_weights
from steercurve.engine.model import LanguageModel, context_limit
from steercurve.engine.text import Encoder

SETTLED_SECONDS = 2  # a file system's clock may tick this slowly, and a second write within a tick wouldn't show


class Identity(BaseModel):
    """What only the loaded weights tell of a model."""

    info: ModelInfo
    weights_digest: str


class Checkpoint:
    """The model that a spec names, or one that the caller has loaded."""

    def __init__(self, spec: ModelSpec | None, folder: Path, model: Any = None, tokenizer: Any = None) -> None:
        if model is not None and tokenizer is None:
            raise InputError("a loaded model needs its tokenizer: pass tokenizer= with model=")
        if spec is None and model is None:
            raise InputError("the sweep names no model; add 'model:' with a Hub id or a folder")
        self.spec = spec or ModelSpec(name="unnamed")
        if model is not None:  # it is recorded as what it is, whatever the spec would have loaded
            own = {"name": model.config.name_or_path or type(model).__name__, "revision": None, "adapter": None}
            self.spec = self.spec.model_copy(update=own)
        self.folder = folder
        self._model = model
        self._tokenizer = tokenizer
        self.memory: Memory | None = None
        self._recalled: Identity | None = None  # from memory, for weights that were not loaded

    @property
    def is_callers(self) -> bool:
        return self._model is not None

    @cached_property
    def config(self) -> Any:
        config = self._model.config if self.is_callers else self._from_pretrained(transformers.AutoConfig)
        is_encoder = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", 0)
        is_encoder_decoder = getattr(config, "is_encoder_decoder", False)
        if is_encoder_decoder or is_encoder:
            kind = "an encoder-decoder" if is_encoder_decoder else "an encoder"
            raise InputError(f"model '{self.spec.name}' is {kind} model; name a causal (decoder-only) language model")
        return config

    @cached_property
    def encoder(self) -> Encoder:
        limit = context_limit(self.config.get_text_config(decoder=True))
        tokenizer = self._load_tokenizer() if self._tokenizer is None else self._callers_tokenizer()
        return Encoder(tokenizer, self.spec, limit)

    @property
    def depth(self) -> int:
        return self._configured("num_hidden_layers") or len(self.model.blocks)

    @property
    def width(self) -> int:
        return self._configured("hidden_size") or self.model.width

    @cached_property
    def revision(self) -> str | None:
        """The Hub commit that every file is loaded from. A model that is already loaded doesn't know its own."""
        is_local = self.is_callers or Path(locate(self.spec.name, self.folder)).is_dir()
        return self.spec.revision if is_local else self._files.name

    @cached_property
    def _files(self) -> Path:
        """The model's folder. The Hub's cache keeps it as snapshots/COMMIT."""
        if Path(location := locate(self.spec.name, self.folder)).is_dir():
            return Path(location)
        with explaining_failure(f"model '{self.spec.name}'"):
            return Path(hf_hub_download(location, "config.json", revision=self.spec.revision)).parent

    @cached_property
    def model(self) -> LanguageModel:
        stamp = self._first_stamp  # taken before the files are read, so that a change meanwhile shows
        module = self._model if self.is_callers else self._load_weights()
        if module.get_output_embeddings() is None:
            raise InputError(f"{type(module).__name__} has no language-model head; load it with AutoModelForCausalLM")
        model = LanguageModel(module, self.encoder, self.spec.blocks)
        if self._recalled and stamp != self._files_stamp() and model.fingerprint() != self._recalled.info.weights:
            raise RunError(f"the files of model '{self.spec.name}' changed during the sweep; run it again")
        return model

    @property
    def info(self) -> ModelInfo:
        return self._identity.info

    @property
    def weights_digest(self) -> str:
        """Unlike `info.weights`, without the configuration."""
        return self._identity.weights_digest

    def unloaded(self) -> "Checkpoint":
        """A copy to send to another process, which loads the weights itself unless they are the caller's."""
        # A worker sees one GPU, whichever the driver used.
        pinned = {"revision": self.revision, "dtype": self.info.dtype, "device": self.info.device}
        spec = self.spec.model_copy(update=pinned)
        return Checkpoint(spec, self.folder, self._model, self.encoder.tokenizer)

    @cached_property
    def _identity(self) -> Identity:
        """Files that haven't changed are loaded and hashed for this only once."""
        stamp = self._first_stamp
        if not self.memory or stamp is None or stamp != self._files_stamp():
            return self._identify()
        key = content_hash(stamp, self.spec.model_dump(), self._placement, self.encoder.fingerprint())
        if known := self.memory.get_values([key]):
            self._recalled = Identity.model_validate_json(known[key])
            return self._recalled
        identity = self._identify()
        if stamp == self._files_stamp():
            self.memory.put_value(key, identity.model_dump_json())
        return identity

    def _identify(self) -> Identity:
        model = self.model
        weights = model.fingerprint()
        if (self.is_callers or self.spec.adapter) and not model.behaves_as_built():
            # One output notices what weights don't show: the owner's hooks, or an adapter switched off.
            weights = content_hash(weights, content_hash(model.probe_logits.float().cpu().numpy()))
        info = ModelInfo(
            name=self.spec.name,
            revision=self.revision,
            dtype=str(model.dtype).removeprefix("torch."),
            device=model.device.type,
            blocks=len(model.blocks),
            blocks_path=model.causal_blocks_path,
            width=model.width,
            weights=weights,
            tokenizer=self.encoder.fingerprint(),
        )
        return Identity(info=info, weights_digest=model.weights_digest)

    @cached_property
    def _first_stamp(self) -> str | None:
        return self._files_stamp()

    def _files_stamp(self) -> str | None:
        """None for a caller's model, and for an adapter's files, which need others."""
        if self.is_callers or self._adapter or (self._files / "adapter_config.json").exists():
            return None
        return _stamp_of(self._files)

    def _configured(self, key: str) -> int | None:
        """What the configuration says of the blocks, unless the spec has named other ones."""
        return None if self.spec.blocks else getattr(self.config.get_text_config(decoder=True), key, None)

    @cached_property
    def _placement(self) -> dict[str, str]:
        device = pick_device(self.spec.device)
        usual = "bfloat16" if device != "cpu" and is_fast_in_bfloat16(device) else "float32"
        return {"device_map": device, "dtype": self.spec.dtype or usual}

    def _load_weights(self) -> Any:
        model, loading = self._from_pretrained(self._loader(), output_loading_info=True, **self._placement)
        require_all_weights(f"model '{self.spec.name}'", loading)
        if self._adapter:
            with self._explaining_adapter():
                model = self._adapter.applied_to(model, self.encoder.tokenizer)
        return model.eval()

    def _loader(self) -> Any:
        """Module paths can depend on the class, so it is the one that other tools use, or else the adapter's."""
        kind = type(self.config)
        if kind not in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
            return transformers.AutoModelForCausalLM
        with self._explaining_adapter():
            wants_images = self._adapter is not None and self._adapter.names_a_language_model
        is_causal = kind in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and not wants_images
        return transformers.AutoModelForCausalLM if is_causal else transformers.AutoModelForImageTextToText

    def _load_tokenizer(self) -> Any:
        """An adapter's own tokenizer or chat template is the one that it was trained with."""
        tokenizer = template = None
        if self._adapter:
            with self._explaining_adapter():
                tokenizer = self._adapter.tokenizer(self.config, self.spec.trust_remote_code)
                template = getattr(tokenizer, "chat_template", None) or self._adapter.chat_template()
        if tokenizer is None:
            tokenizer = self._from_pretrained(transformers.AutoTokenizer)
        with explaining_failure(f"model '{self.spec.name}'"):
            location = locate(self.spec.name, self.folder)
            tokenizer.chat_template = template or tokenizer.chat_template or processor_template(location, self.revision)
        return tokenizer

    def _callers_tokenizer(self) -> Any:
        """A copy with its processor's chat template, if that is the only one."""
        tokenizer, location = self._tokenizer, self._tokenizer.name_or_path
        if tokenizer.chat_template or not location or self.spec.chat_template is False:
            return tokenizer
        # For what is already loaded, the Hub is asked only if the model is of a kind that has a processor.
        if Path(location).is_dir() or type(self.config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
            tokenizer = copy.copy(tokenizer)
            with explaining_failure(f"the chat template of '{location}'"):
                tokenizer.chat_template = processor_template(location, self.revision)
        return tokenizer

    @cached_property
    def _adapter(self) -> Adapter | None:
        return Adapter(self.spec.adapter, locate(self.spec.adapter, self.folder)) if self.spec.adapter else None

    def _explaining_adapter(self) -> AbstractContextManager[None]:
        return explaining_failure(f"adapter '{self.spec.adapter}'", self.folder / typed_path(self.spec.adapter or ""))

    def _from_pretrained(self, loader: Any, **options: Any) -> Any:
        with explaining_failure(f"model '{self.spec.name}'", self.folder / typed_path(self.spec.name)):
            return loader.from_pretrained(
                locate(self.spec.name, self.folder),
                revision=self.revision,
                trust_remote_code=self.spec.trust_remote_code,
                **options,
            )


class Memory(Protocol):
    """Keeps a model's identity under the stamp of its files."""

    def get_values(self, keys: Iterable[str]) -> dict[str, Any]: ...

    def put_value(self, key: str, value: str) -> None: ...


def _stamp_of(folder: Path) -> str | None:
    """A copy may keep a file's size and modification time, but not its inode's change time. None if it can't tell."""
    files = {str(path.resolve()): path.stat() for path in folder.iterdir() if path.is_file()}
    if any(stat.st_ctime > time.time() - SETTLED_SECONDS for stat in files.values()):
        return None
    facts = {name: (stat.st_size, stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in files.items()}
    return content_hash(facts, version("steercurve"), version("torch"), version("transformers"))
