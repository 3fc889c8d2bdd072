"""The options of transformers' `generate` that lm-eval would use, and which of them the engine lacks."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

# Empty and zero values change nothing, and neither do these.
NEUTRAL = {"num_beams": 1, "num_return_sequences": 1, "repetition_penalty": 1, "length_penalty": 1}
NEUTRAL |= {"top_k": -1, "top_p": 1, "typical_p": 1}
SAMPLING_ONLY = {"top_k", "top_p", "top_h", "min_p", "typical_p", "epsilon_cutoff", "eta_cutoff"}
DEFAULTS_OF_GENERATE = {"top_k": 50}
# A model's options that lm-eval overrides, that the engine follows, or that change no text.
HARMLESS = {"do_sample", "temperature", "max_length", "bos_token_id", "eos_token_id", "pad_token_id", "use_cache"}
HARMLESS |= {"cache_implementation", "transformers_version", "_from_model_config"}


@dataclass(frozen=True)
class Decoding:
    stops: tuple[str, ...]
    max_tokens: int
    temperature: float
    others: Mapping[str, Any]

    @property
    def top_p(self) -> float:
        return self.others.get("top_p") or 1.0

    def lacking(self) -> dict[str, Any]:
        """The task's options that the engine can't follow."""
        return self._in_effect({name: value for name, value in self.others.items() if name != "top_p"})

    def inherited(self, models_options: Mapping[str, Any]) -> dict[str, Any]:
        """The options that lm-eval would add to the task's, from the model's generation config."""
        offered = {**DEFAULTS_OF_GENERATE, **models_options}
        return self._in_effect({name: offered[name] for name in sorted(offered.keys() - HARMLESS - self.others.keys())})

    def _in_effect(self, options: Mapping[str, Any]) -> dict[str, Any]:
        unused = set() if self.temperature else SAMPLING_ONLY
        return {
            name: value
            for name, value in options.items()
            if value and value != NEUTRAL.get(name) and name not in unused
        }


def decoding_of(instance: Any) -> Decoding:
    from lm_eval.models.utils import normalize_gen_kwargs

    options = dict(normalize_gen_kwargs(instance.args[1]))
    stops = tuple(filter(None, options.pop("until")))
    max_tokens = options.pop("max_gen_toks")
    temperature = float(options.pop("temperature", 1.0))
    if not options.pop("do_sample"):
        temperature = 0.0
    return Decoding(stops, max_tokens, temperature, options)
