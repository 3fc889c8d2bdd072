"""Tiny random entailment models."""

import torch
import transformers

import tiny


def save(folder, labels=("contradiction", "neutral", "entailment"), seed=0):
    sizes = {"dim": 16, "hidden_dim": 16, "n_layers": 1, "n_heads": 2, "max_position_embeddings": 128}
    config = transformers.DistilBertConfig(
        vocab_size=tiny.VOCABULARY, id2label=dict(enumerate(labels)), initializer_range=0.5, **sizes
    )
    torch.manual_seed(seed)
    model = transformers.DistilBertForSequenceClassification(config).eval()
    model.save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return model


def save_deberta(folder):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    relative = {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "position_buckets": 256}
    labels = {0: "entailment", 1: "not_entailment"}
    config = transformers.DebertaV2Config(
        vocab_size=tiny.VOCABULARY, id2label=labels, pooler_hidden_size=16, initializer_range=0.5, **sizes, **relative
    )
    torch.manual_seed(0)
    model = transformers.DebertaV2ForSequenceClassification(config).eval()
    model.save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return model
