"""llama.cpp's log-probabilities of the one-token answers, under a control vector."""

import json
import subprocess

import gguf
import numpy as np
from scipy.special import log_softmax
from texts import MODEL, REQUESTS
from transformers import AutoModelForCausalLM, AutoTokenizer


def score_with_llama_cpp(llama_debug, control_vector, folder):
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    write_model(folder / "model.gguf", tokenizer)
    command = [llama_debug, "--model", folder / "model.gguf", "--control-vector", control_vector, "--save-logits"]
    command += ["--logits-output-dir", folder, "--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off"]
    scores = {}
    for prompt, answer in REQUESTS:
        if len(ids := tokenizer.encode(answer)) == 1:
            subprocess.run([*command, "--threads", "1", "--prompt", prompt], check=True, capture_output=True)
            logits = np.fromfile(folder / "llamacpp-model.bin", np.float32)
            scores[prompt + answer] = log_softmax(logits)[ids[0]]
    return scores


def write_model(path, tokenizer, source=MODEL):
    """The model as a float32 GGUF, since llama.cpp's packages come without its converter."""
    model = AutoModelForCausalLM.from_pretrained(source, dtype="float32")
    config = model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(range(config.vocab_size))))
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_token_merges([" ".join(merge) for merge in merges])
    special = set(tokenizer.added_tokens_decoder)
    kinds = gguf.TokenType
    writer.add_token_types([kinds.CONTROL if token in special else kinds.NORMAL for token in range(config.vocab_size)])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        values = weight.detach().numpy()
        if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates neighbouring rows, transformers a head's halves
            values = (
                values.reshape(-1, 2, config.head_dim // 2, config.hidden_size).swapaxes(1, 2).reshape(weight.shape)
            )
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight", ".bias"]), values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
