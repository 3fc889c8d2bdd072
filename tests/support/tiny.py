"""Tiny random models and a tokenizer, built offline."""

from functools import cache
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

VOCABULARY = 400
WIDTH = 32
DEPTH = 4
TEMPLATE = (
    "{% for m in messages %}[{{ m.role }}] {{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}[assistant]\n{% endif %}"
)
CORPUS = "The tea was good. The tea was bad. What is the weather like today? It may rain, and it will be cold. " * 4

_COMMON = {"vocab_size": VOCABULARY, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
_SIZES = {"hidden_size": WIDTH, "num_hidden_layers": DEPTH, "num_attention_heads": 4, "max_position_embeddings": 512}
_LLAMA = {**_SIZES, "intermediate_size": 48, "num_key_value_heads": 2, "head_dim": 8}
_GEMMA = {**_LLAMA, "sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"] * 2}
_VISION = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 6, "num_attention_heads": 2}
ARCHITECTURES = {
    "gpt2": ("gpt2", _SIZES),
    "neox": ("gpt_neox", {**_SIZES, "intermediate_size": 48}),
    "llama": ("llama", _LLAMA),
    "opt": ("opt", {**_SIZES, "ffn_dim": 48, "word_embed_proj_dim": 16}),
    "bloom": ("bloom", {"hidden_size": WIDTH, "n_layer": DEPTH, "n_head": 4}),
    "mistral": ("mistral", {**_LLAMA, "sliding_window": 4}),
    "qwen2": ("qwen2", _LLAMA),
    "qwen3": ("qwen3", _LLAMA),
    "qwen3-moe": ("qwen3_moe", {**_LLAMA, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}),
    "phi3": ("phi3", _LLAMA),
    "olmo2": ("olmo2", _LLAMA),
    "gemma2": ("gemma2", {**_GEMMA, "final_logit_softcapping": 2.0}),
    "gemma3": ("gemma3_text", _GEMMA),
    "gemma3-multimodal": (
        "gemma3",
        {
            "text_config": {**_GEMMA, **_COMMON},
            "vision_config": {**_VISION, "image_size": 16, "patch_size": 8},
            "mm_tokens_per_image": 4,
        },
    ),
    "gemma4": (
        "gemma4_text",
        {
            **_GEMMA,
            "global_head_dim": 8,
            "num_kv_shared_layers": 2,
            "vocab_size_per_layer_input": VOCABULARY,
            "hidden_size_per_layer_input": 8,
        },
    ),
    "lfm2": (
        "lfm2",
        {
            **_SIZES,
            "intermediate_size": 48,
            "num_key_value_heads": 2,
            "layer_types": ["conv", "conv", "full_attention", "conv"],
        },
    ),
    "jamba": (
        "jamba",
        {**_LLAMA, "attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 1, "use_mamba_kernels": False},
    ),
}
_LINEAR = {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_num_key_heads": 2, "linear_num_value_heads": 4}
_QWEN35 = {
    **_LLAMA,
    **_COMMON,
    **_LINEAR,
    "layer_types": ["linear_attention", "full_attention"] * 2,
    "rope_parameters": {
        "rope_theta": 1e4,
        "rope_type": "default",
        "partial_rotary_factor": 1.0,
        "mrope_section": [2, 1, 1],
    },
}
# Each of these has tests of its own.
UNUSUAL = {
    "gemma3n": (
        "gemma3n_text",
        {
            **_GEMMA,
            "num_kv_shared_layers": 0,
            "vocab_size_per_layer_input": VOCABULARY,
            "hidden_size_per_layer_input": 8,
            "laurel_rank": 4,
            "activation_sparsity_pattern": [0.0] * DEPTH,
        },
    ),
    "qwen3.5": (
        "qwen3_5",
        {
            "text_config": _QWEN35,
            "vision_config": {
                "depth": 1,
                "hidden_size": 16,
                "intermediate_size": 16,
                "num_heads": 2,
                "out_hidden_size": WIDTH,
            },
        },
    ),
    "granite": ("granite", {**_LLAMA, "residual_multiplier": 0.22}),
    "smollm3": ("smollm3", _LLAMA),
    "mamba": ("mamba", {"hidden_size": WIDTH, "num_hidden_layers": DEPTH}),
    "falcon-h1": (
        "falcon_h1",
        {**_LLAMA, "mamba_d_ssm": 32, "mamba_n_heads": 4, "mamba_d_head": 8, "mamba_d_state": 8, "mamba_chunk_size": 8},
    ),
}


def model(architecture="llama", seed=0, loader=transformers.AutoModelForCausalLM, **changes):
    """A new four-block model whose weights are large enough that its logits aren't flat."""
    model_type, options = (ARCHITECTURES | UNUSUAL)[architecture]
    config = transformers.AutoConfig.for_model(model_type, **{**_COMMON, **options, **changes})
    torch.manual_seed(seed)
    built = loader.from_config(config).eval()
    with torch.no_grad():
        for name, weight in built.named_parameters():
            if weight.ndim > 1 and "A_log" not in name:
                weight.normal_(std=0.2)
            elif name.endswith("bias"):
                weight.normal_(std=0.05)
    return built


def ignoring_positions():
    """A model that reads a tree or a left-padded row without complaint, and wrongly."""
    built = model("gpt2")
    built.transformer.register_forward_pre_hook(
        lambda _, args, kwargs: (args, {**kwargs, "position_ids": None}), with_kwargs=True
    )
    return built


@cache
def _trained():
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=["<s>", "</s>"], initial_alphabet=alphabet, show_progress=False)
    backend.train_from_iterator([CORPUS], trainer)
    backend.add_tokens([f" word{number:03}" for number in range(VOCABULARY - backend.get_vocab_size())])
    return backend.to_str()


def tokenizer(template=None, special="$A", **options):
    """A byte-level tokenizer. `special` is what it makes of a text, such as "<s> $A"."""
    backend = Tokenizer.from_str(_trained())
    backend.post_processor = processors.TemplateProcessing(single=special, special_tokens=[("<s>", 0), ("</s>", 1)])
    options = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "</s>", "chat_template": template, **options}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **options)


def reciting(pieces, template=TEMPLATE):
    """A model and its tokenizer. Whatever it is asked, it writes these tokens, and then the last of them for ever."""
    words = tokenizer(template)
    words.add_tokens(["<|done|>"], special_tokens=True)
    words.add_tokens(["<think>", "</think>", *(piece for piece in pieces if piece != "<|done|>")])
    prompt = words.apply_chat_template([{"role": "user", "content": "Go"}], add_generation_prompt=True)
    chain = [prompt["input_ids"][-1], *words.convert_tokens_to_ids([*pieces, pieces[-1]])]
    built = model(vocab_size=len(words), tie_word_embeddings=False).requires_grad_(False)
    built.lm_head.weight.zero_()
    for feature, (token, following) in enumerate(pairwise(chain)):
        built.model.embed_tokens.weight[token] = 1000 * torch.eye(WIDTH)[feature]
        built.lm_head.weight[following, feature] = 5
    return {"model": built, "tokenizer": words}


def save(folder, architecture="llama", seed=0, template=None):
    """A model folder that a sweep file can name."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, content in _saved_files(architecture, seed, template).items():
        Path(folder, name).write_bytes(content)
    return folder


@cache
def _saved_files(architecture, seed, template):
    with TemporaryDirectory() as folder:
        model(architecture, seed).save_pretrained(folder)
        tokenizer(template).save_pretrained(folder)
        return {path.name: path.read_bytes() for path in Path(folder).iterdir()}
