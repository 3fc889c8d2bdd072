"""The entailment judge's shortcut for DeBERTa."""

import pytest
import torch
import transformers

from steercurve.panels.judges.distances import with_distances_under


@pytest.mark.parametrize("buckets", [16, -1], ids=["in buckets", "exact"])
@pytest.mark.parametrize("length", [2, 7, 15, 16, 40])
def test_leaving_out_distances_that_cannot_occur_changes_no_score(length, buckets):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    relative = {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "share_att_key": True}
    relative |= {"position_buckets": buckets, "max_relative_positions": 64, "norm_rel_ebd": "layer_norm"}
    config = transformers.DebertaV2Config(
        vocab_size=50, pooler_hidden_size=16, initializer_range=0.5, **sizes, **relative
    )
    torch.manual_seed(0)
    model, tokens = transformers.DebertaV2ForSequenceClassification(config).eval(), torch.randint(1, 50, (3, length))
    distances = []  # the last that keys are made of
    model.deberta.encoder.layer[1].attention.self.key_proj.register_forward_pre_hook(
        lambda _, args: distances.append(args[0].shape[1])
    )
    with torch.inference_mode():
        expected, usual = model(tokens).logits, distances[-1]
        with with_distances_under(model, length):
            assert model(tokens).logits == pytest.approx(expected, abs=1e-5)
        assert distances[-1] == min(usual, 2 * length)
        assert torch.equal(model(tokens).logits, expected)
