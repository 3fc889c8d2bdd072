"""A tiny random entailment model."""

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
