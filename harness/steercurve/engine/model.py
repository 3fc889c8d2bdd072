"""A causal language model, seen as a stack of blocks that is found by running it."""

import copy
import inspect
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import torch
import xxhash
from accelerate.utils import align_module_device
from torch import Tensor, nn
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoModelForCausalLM

from steercurve.core.errors import InputError, RunError
from steercurve.core.hashing import content_hash
from steercurve.engine.batching import is_out_of_memory
from steercurve.engine.edits import overriding
from steercurve.engine.text import Encoder

PROBE_TOKENS = (1, 2, 3)
# Configuration keys that give a length beyond which attention, or the position encoding, changes its rule.
HORIZON_KEYS = ("sliding_window", "window_size", "attention_chunk_size", "original_max_position_embeddings")


class LanguageModel:
    """A model with its text decoder's blocks. `encoder` serves only to tell where a generation ends."""

    def __init__(self, model: Any, encoder: Encoder | None = None, blocks_path: str | None = None) -> None:
        self.module = _without_wrapper(model)
        self.config = self.module.config.get_text_config(decoder=True)
        self.device: torch.device = self.module.get_input_embeddings().weight.device
        if self.device.type == "meta":  # offloaded by accelerate, which moves the inputs itself
            self.device = torch.device("cpu")
        self.dtype: torch.dtype = self.module.dtype
        self.encoder = encoder
        self.end_tokens = _end_tokens(self.module, encoder and encoder.tokenizer)
        self._arguments = inspect.signature(type(self.module).forward).parameters
        self.cache_argument = next(iter(self.accepted(cache=None, cache_params=None)), "past_key_values")
        self.blocks_path, outputs = self._find_blocks(blocks_path)
        self.blocks: list[nn.Module] = list(self.module.get_submodule(self.blocks_path))
        self.width: int = _hidden_of(outputs[0]).shape[-1]
        self._extra_outputs = [None if isinstance(output, Tensor) else len(output) - 1 for output in outputs]

    def __call__(self, tokens: Tensor, **inputs: Any) -> Any:
        """The model's own forward pass over `tokens` [rows, T]."""
        with _without_cudnn_attention():
            return self.module(input_ids=tokens, **{"use_cache": False, **inputs})

    def accepted(self, **inputs: Any) -> dict[str, Any]:
        """Those of some optional inputs that this model's forward pass has an argument for."""
        return {name: value for name, value in inputs.items() if name in self._arguments}

    def tensor(self, values: Any) -> Tensor:
        made = torch.as_tensor(values)
        made = made.float() if made.dtype == torch.float64 else made  # MPS has no float64
        return made.to(self.device, non_blocking=self.device.type == "cuda")

    def additive_mask(self, visible: Tensor) -> Tensor:
        """What attention adds to its scores, so that it sees only these keys."""
        return torch.where(visible, 0.0, torch.finfo(self.dtype).min).to(self.dtype)

    @property
    def takes_any_mask(self) -> bool:
        """Other kernels, such as flash attention's, read a mask as padding, and on a GPU may crash on a tree's."""
        return self.attention in ("sdpa", "eager")

    @property
    def has_replaceable_attention(self) -> bool:
        try:
            if self.attention != "sdpa" or not self.module.is_backend_compatible():
                return False
            with self.attending_with("eager"):
                return self.attention != "sdpa"
        except Exception:  # a model's own code, or another transformers, may refuse in any way at all
            return False

    @contextmanager
    def attending_with(self, implementation: str) -> Iterator[None]:
        usual = self.attention
        self._decoder.set_attn_implementation({"": implementation})  # in this form, models nested in it keep their own
        try:
            yield
        finally:
            self._decoder.set_attn_implementation({"": usual})

    @property
    def attention(self) -> str | None:
        """transformers has no public way to ask. Without an answer, no shortcut that depends on it is taken."""
        return getattr(self.config, "_attn_implementation", None)

    @cached_property
    def _decoder(self) -> Any:
        """The text model, without any image encoder beside it."""
        return next(part for part in self.module.modules() if getattr(part, "config", None) is self.config)

    @cached_property
    def causal_blocks_path(self) -> str:
        """Where the blocks are when `AutoModelForCausalLM` loads this model, which may leave out an image encoder."""
        config = self.module.config
        if config is self.config or isinstance(self.module, MODEL_FOR_CAUSAL_LM_MAPPING.get(type(config), object)):
            return self.blocks_path
        with torch.device("meta"):
            causal = AutoModelForCausalLM.from_config(copy.deepcopy(config))
        paths = (path for path, module in causal.named_modules() if type(module) is type(self.blocks[0]))
        return next((path.rpartition(".")[0] for path in paths), self.blocks_path)

    @cached_property
    def is_on_cpu(self) -> bool:
        return all(weight.device.type == "cpu" for weight in self.module.parameters())

    @cached_property
    def horizon(self) -> float:
        """The length up to which every token attends to all before it, by one rule."""
        settings = {**self.config.to_dict(), **(getattr(self.config, "rope_parameters", None) or {})}
        limits = [context_limit(self.config), *self.rotary_switches, *(settings.get(key) for key in HORIZON_KEYS)]
        return min((limit for limit in limits if isinstance(limit, int) and limit > 0), default=float("inf"))

    @cached_property
    def rotary_switches(self) -> list[int]:
        """The lengths beyond which longrope gives every position in a pass, in all its rows, other frequencies.

        Dynamic scaling does the like only beyond the context limit, which no request may pass.
        """
        rope = getattr(self.config, "rope_parameters", None) or {}
        by_layer_type = [part for part in rope.values() if isinstance(part, dict)] or [rope]
        key = "original_max_position_embeddings"
        return sorted(
            part.get(key) or getattr(self.config, key)
            for part in by_layer_type
            if {part.get("rope_type"), part.get("type")} & {"longrope", "su"}
        )

    def rotary_scale(self, length: int) -> int:
        """How many of those a sequence passes. Only sequences that are alike in this may share a pass."""
        return bisect_left(self.rotary_switches, length)

    @cached_property
    def cached_bytes_per_token(self) -> int:
        heads = getattr(self.config, "num_attention_heads", None) or 1
        stated = getattr(self.config, "num_key_value_heads", None), getattr(self.config, "head_dim", None)
        shared_heads, head_size = (size if isinstance(size, int) else None for size in stated)
        width = (shared_heads or heads) * (head_size or self.width // heads) if isinstance(heads, int) else self.width
        return 2 * len(self.blocks) * width * self.dtype.itemsize

    def resuming_after(self, block: int, hidden: Tensor) -> AbstractContextManager[None]:
        """Make the blocks up to `block` return `hidden` [rows, T, H] without computing. Their hooks still run."""

        def saved(extra: int | None, *_: Any, **__: Any) -> Any:
            return hidden if extra is None else (hidden, *[None] * extra)

        skipped = zip(self.blocks[: block + 1], self._extra_outputs, strict=False)
        return overriding((module, partial(saved, extra)) for module, extra in skipped)

    def logprobs_of(self, hidden: Tensor) -> Tensor:
        """Log-probabilities [n, V] from the last block's output [n, H].

        This goes through the model's forward pass, which alone knows of its final norm, soft cap or logit scale.
        """
        with self.resuming_after(len(self.blocks) - 1, hidden[:, None]):
            logits: Tensor = self(torch.ones(len(hidden), 1, dtype=torch.long, device=self.device)).logits[:, 0]
        return self.normalised(logits)

    def normalised(self, logits: Tensor) -> Tensor:
        """Log-probabilities in float32 from `logits` [n, V], whose memory they may take over."""
        logits = logits.float().contiguous()
        return torch.log_softmax(logits, -1, out=logits).to(self.device)

    def require_finite(self, values: Tensor) -> None:
        """For what the model makes of a fixed text, without which nothing can be measured."""
        if values.isfinite().all():
            return
        if self.dtype == torch.float16:
            raise RunError("the model's activations overflow in float16; set model.dtype to bfloat16 or float32")
        raise RunError("the model's activations are NaN or infinite on a fixed text; check its weights")

    @cached_property
    def weights_digest(self) -> str:
        return weights_digest(self.module)

    def fingerprint(self) -> str:
        """A hash of the weights and the configuration, wherever they were loaded from."""
        config = {key: str(value) for key, value in self.config.to_dict().items()}
        for key in ("_name_or_path", "transformers_version"):
            config.pop(key, None)
        return content_hash(self.weights_digest, config, self.end_tokens, self.blocks_path)

    def behaves_as_built(self) -> bool:
        """Whether a new model of this class, lent these very weights, gives the same output to the last bit."""
        module = self.module
        tensors = dict(
            [*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)]
        )
        inputs = {"input_ids": self.tensor([PROBE_TOKENS]), "use_cache": False}
        try:
            with torch.device("meta"):
                built = type(module)(copy.deepcopy(module.config)).eval()
            with torch.inference_mode():
                output = torch.func.functional_call(built, tensors, kwargs=inputs, tie_weights=False, strict=True)
            return torch.equal(output.logits, self.probe_logits)
        except Exception as error:  # with other modules than its class builds, it may fail in any way at all
            if is_out_of_memory(error):
                raise
            return False

    def _find_blocks(self, named: str | None) -> tuple[str, list[Any]]:
        """The largest module list whose members all turn text into [1, T, H], and what each of them returned."""
        lists = {path: found for path, found in self.module.named_modules() if isinstance(found, nn.ModuleList)}
        outputs: dict[nn.Module, Any] = {}
        with ExitStack() as stack, torch.inference_mode():
            for member in {member for found in lists.values() for member in found if member is not None}:
                stack.enter_context(member.register_forward_hook(lambda run, _, out: outputs.update({run: out})))
            self.probe_logits: Tensor = self(self.tensor([PROBE_TOKENS])).logits

        def sizes_where(returns: Callable[[Any], bool]) -> dict[str, int]:
            return {
                path: sum(weight.numel() for weight in found.parameters())
                for path, found in lists.items()
                if len(found) and all(returns(outputs.get(member)) for member in found)
            }

        sizes = sizes_where(_is_residual_stream)
        if max(sizes_where(_is_several_streams).values(), default=0) > max(sizes.values(), default=0):
            raise InputError(
                f"{type(self.module).__name__} passes several residual streams from block to block, and a steering "
                "vector belongs to one; use a model with a single stream"
            )
        if not sizes:
            raise InputError(f"{type(self.module).__name__} has no list of blocks that each return [batch, tokens, H]")
        if named is not None and named not in sizes:
            raise InputError(f"model.blocks: '{named}' is not a list of text blocks; choose from {', '.join(sizes)}")
        path = named or max(sizes, key=sizes.__getitem__)
        return path, [outputs[member] for member in lists[path]]


def weights_digest(model: nn.Module) -> str:
    digest = xxhash.xxh3_128()
    for module in model.modules():
        if next(module.parameters(recurse=False), None) is not None:
            with align_module_device(module):
                for weight in (*module.parameters(recurse=False), *module.buffers(recurse=False)):
                    digest.update(weight.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def context_limit(config: Any) -> int | None:
    """The number of positions that the model can read, where it has such a limit."""
    limits = (getattr(config, key, None) for key in ("max_position_embeddings", "max_seq_len"))
    return next((limit for limit in limits if isinstance(limit, int) and limit > 0), None)


@contextmanager
def evaluating(model: nn.Module | None) -> Iterator[None]:
    """Turn a caller's model to evaluation mode, and give it back as it was."""
    with ExitStack() as stack:
        if model is not None:
            for module in model.modules():
                stack.callback(setattr, module, "training", module.training)
                module.training = False
        yield


@contextmanager
def _without_cudnn_attention() -> Iterator[None]:
    """PyTorch prefers it on an H100. It plans anew for each shape, and nearly every pass here has a new one."""
    was_enabled = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(was_enabled)


def _without_wrapper(model: Any) -> Any:
    """PEFT puts LoRA layers inside the model that it wraps, so the wrapper itself adds nothing."""
    if not hasattr(model, "get_base_model"):
        return model
    if model.active_peft_config.is_prompt_learning:
        raise InputError("prompt-learning adapters add virtual tokens, which can't be steered; use a LoRA adapter")
    return model.get_base_model()


def _end_tokens(model: Any, tokenizer: Any) -> list[int]:
    ends: set[int] = set()
    for owner in (getattr(model, "generation_config", None), model.config.get_text_config(decoder=True), tokenizer):
        ids = getattr(owner, "eos_token_id", None)
        ends.update([ids] if isinstance(ids, int) else ids or [])
    return sorted(ends)


def _hidden_of(output: Any) -> Any:
    return output[0] if isinstance(output, tuple | list) and output else output


def _is_several_streams(output: Any) -> bool:
    """[streams, 1, T, H] as in Gemma 3n, or [1, T, streams, H] as with hyper-connections."""
    hidden = _hidden_of(output)
    return isinstance(hidden, Tensor) and hidden.ndim == 4 and (1, len(PROBE_TOKENS)) in pairwise(hidden.shape[:-1])


def _is_residual_stream(output: Any) -> bool:
    hidden = _hidden_of(output)
    return isinstance(hidden, Tensor) and hidden.shape[:-1] == (1, len(PROBE_TOKENS))
