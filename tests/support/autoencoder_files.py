"""A small sparse autoencoder's weights, in the files that its libraries write."""

import json

import numpy as np
import torch
from safetensors.torch import save_file

from steercurve.core.vector import BareVector

DECODER = torch.randn(48, 32, generator=torch.Generator().manual_seed(0))  # [features, width]
ROWS = {"W_enc": torch.ones(32, 48), "W_dec": DECODER, "b_dec": torch.zeros(32)}
COLUMNS = DECODER.T.contiguous()
GEMMA = "layer_20/width_16k/average_l0_71/params.npz"


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".json":
        path.write_text(json.dumps(content))
    elif path.suffix == ".npz":
        np.savez(path, **{name: tensor.numpy() for name, tensor in content.items()})
    elif path.suffix == ".safetensors":
        save_file(content, path, metadata={"format": "pt"})
    else:
        torch.save(content, path)
    return path


def assert_is(file, block, values):
    if block is None:
        assert isinstance(file.vector, BareVector)
        assert "the given layers decide" in file.note
        assert file.vector.values.tolist() == values.tolist()
    else:
        assert file.vector.layers == [block]
        assert f"block {block} " in file.note
        np.testing.assert_allclose(file.vector.directions[block] * file.vector.raw_norms[block], values, atol=1e-6)
