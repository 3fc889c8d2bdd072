"""Loading a model in stages, so that a sweep can be checked against it before its weights are read."""

import copy
import json
import re
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, Protocol

import torch
import transformers
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError, GatedRepoError
from pydantic import BaseModel
from transformers.models.auto.tokenization_auto import get_tokenizer_config
from transformers.utils import CHAT_TEMPLATE_FILE, cached_file, has_file

from steercurve.core.errors import InputError, RunError, first_line
from steercurve.core.files import typed_path
from steercurve.core.hashing import content_hash
from steercurve.core.manifest import ModelInfo
from steercurve.core.model_spec import ModelSpec
from steercurve.core.text_files import opened_bytes
from steercurve.engine.batching import LESS_MEMORY, is_out_of_memory
from steercurve.engine.model import LanguageModel, context_limit
from steercurve.engine.text import Encoder

VOCABULARY_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json")

PROCESSOR_FILES = ("processor_config.json", "chat_template.json")  # in transformers' order of preference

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
    def _adapter(self) -> "Adapter | None":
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


def pick_device(requested: str | None) -> str:
    """The best device there is, unless one is named. `auto` spreads the model over all GPUs."""
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    usable = [kind for kind, present in available.items() if present]
    if requested not in (None, "auto") and str(requested).partition(":")[0] not in usable:
        raise InputError(f"model.device: '{requested}' is not available here; choose from {', '.join(usable)}, auto")
    return requested or usable[0]


def is_fast_in_bfloat16(device: str) -> bool:
    """Without instructions of its own, bfloat16 is emulated, and far slower than float32."""
    if device == "cpu":
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    is_cuda = device.startswith(("cuda", "auto")) and torch.cuda.is_available()
    return is_cuda and torch.cuda.is_bf16_supported(including_emulation=False)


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


class Adapter:
    """A PEFT adapter that a sweep file names, with whatever else its folder or Hub repository brings."""

    def __init__(self, name: str, location: str) -> None:
        self._name, self._location = name, location

    @property
    def names_a_language_model(self) -> bool:
        """Whether it was trained on the class that holds a text model beside an image encoder."""
        return any(".language_model." in name for name in self._shapes)

    def tokenizer(self, config: Any, trust_remote_code: bool) -> Any:
        """None unless it brings a vocabulary."""
        if not any(has_file(self._location, name) for name in VOCABULARY_FILES):
            return None
        return transformers.AutoTokenizer.from_pretrained(
            self._location, config=config, trust_remote_code=trust_remote_code
        )

    def chat_template(self) -> Any:
        if has_file(self._location, CHAT_TEMPLATE_FILE):
            return Path(str(cached_file(self._location, CHAT_TEMPLATE_FILE))).read_text(encoding="utf-8-sig")
        return get_tokenizer_config(self._location).get("chat_template") or processor_template(self._location)

    def applied_to(self, model: Any, tokenizer: Any) -> Any:
        self._fit_vocabulary(model, tokenizer)
        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".*missing adapter keys")  # peft would go on without them
            try:
                adapted = _peft().PeftModel.from_pretrained(model, self._location)
            except UserWarning as missing:
                lacked = re.findall(r"\['(.*?)'", str(missing))[0]
                raise InputError(f"adapter '{self._name}' lacks {lacked}; use one made for this model") from None
        # Merged into quantised weights, the change would be rounded away.
        stays_apart = adapted.active_peft_config.is_prompt_learning or getattr(model, "is_quantized", False)
        return adapted if stays_apart else adapted.merge_and_unload()

    def _fit_vocabulary(self, model: Any, tokenizer: Any) -> None:
        """An adapter that was trained with added tokens holds the whole, longer table of embeddings."""
        table = model.get_input_embeddings()
        path = next(path for path, module in model.named_modules() if module is table)
        for name in (f"base_model.model.{path}.weight", f"base_model.model.{path}.base_layer.weight"):
            if name in self._shapes and self._shapes[name][0] != len(table.weight):
                model.resize_token_embeddings(self._shapes[name][0], mean_resizing=False)
        rows = len(model.get_input_embeddings().weight)
        for token, number in tokenizer.get_added_vocab().items():
            if number >= rows and token in str(tokenizer.chat_template):
                raise InputError(
                    f"the chat template of adapter '{self._name}' uses the token {token!r}, which has no embedding; "
                    "save the adapter again with save_embedding_layers=True"
                )

    @cached_property
    def _shapes(self) -> dict[str, tuple[int, ...]]:
        weights = _peft().load_peft_weights(self._location, device="cpu")
        return {name: tuple(weight.shape) for name, weight in weights.items()}


def _peft() -> Any:
    try:
        import peft
    except ImportError:
        raise InputError("model.adapter needs the peft package; install steercurve's 'peft' extra") from None
    return peft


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
