"""One raw vector for block 2, saved as each tool saves it. No steercurve code writes the other tools' files."""

import json
import pickle
import sys
from dataclasses import dataclass
from types import ModuleType
from unittest.mock import patch

import gguf
import numpy as np
import safetensors.torch
import torch

from steercurve import SteeringVector
from steercurve.formats.native import save_vector

BLOCK = 2
# file name -> the format that it is read as
FORMAT_OF = {
    "own.safetensors": "steercurve",
    "bare.pt": "tensor",
    "legacy.pt": "tensor",
    "bare.npy": "tensor",
    "bare.npz": "tensor",
    "array.pt": "tensor",
    "array.pkl": "tensor",
    "bare.safetensors": "tensor",
    "vec_layer_2_Toy-1b.pt": "caa",
    "control.gguf": "gguf",
    "harness.pt": "lm-eval",
    "object.pt": "steering-vectors",
    "object.pkl": "steering-vectors",
    "dict.pt": "steering-vectors",
    "persona.pt": "persona",
    "blocks.npy": "blocks",
    "direction.pt": "refusal-direction",
    "ibm.svec": "svec",
    "aisteer.svec": "svec-output",
    "aisteer-cast.svec": "svec-input",
}


def needed_format(name):
    return FORMAT_OF[name] if FORMAT_OF[name] in ("persona", "blocks", "svec-input", "svec-output") else None


def save_all(folder, raw):
    tensor = torch.tensor(raw, dtype=torch.float32)
    raw = tensor.numpy()
    save_vector(SteeringVector.from_raw({BLOCK: raw}), folder / "own.safetensors")
    torch.save(tensor, folder / "bare.pt")
    torch.save(tensor, folder / "legacy.pt", _use_new_zipfile_serialization=False)
    np.save(folder / "bare.npy", raw)
    np.savez_compressed(folder / "bare.npz", vector=raw)
    torch.save(raw, folder / "array.pt")
    (folder / "array.pkl").write_bytes(pickle.dumps(raw))
    safetensors.torch.save_file({"vector": tensor}, folder / "bare.safetensors")
    torch.save(tensor, folder / "vec_layer_2_Toy-1b.pt")
    save_gguf(folder / "control.gguf", {"direction.2": raw})
    torch.save({"layers.2": hook(tensor[None] / -4, -4.0)}, folder / "harness.pt")
    save_steering_vector(folder / "object.pt", {2: tensor})
    save_steering_vector(folder / "object.pkl", {2: tensor}, dump=pickle.dump)
    torch.save({2: tensor}, folder / "dict.pt")
    torch.save(torch.stack([tensor + 1, tensor + 2, tensor + 3, tensor]), folder / "persona.pt")
    np.save(folder / "blocks.npy", np.stack([raw + 1, raw + 2, raw]))
    torch.save(tensor.double(), folder / "direction.pt")
    (folder / "direction_metadata.json").write_text('{"pos": -1, "layer": 3}')
    save_svec(folder / "ibm.svec", {"3": raw.tolist()}, explained_variances={"3": 0.4})
    save_svec(folder / "aisteer-cast.svec", {"3": [raw.tolist()]}, explained_variances={"3": 0.4})
    save_svec(folder / "aisteer.svec", {"2": [raw.tolist()]})
    return folder


def hook(vector, coefficient=1.0, **changes):
    entry = {"steering_vector": vector, "steering_coefficient": coefficient, "action": "add"}
    return entry | {"bias": None, "head_index": None} | changes


def save_gguf(path, tensors, architecture="controlvector"):
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_string("controlvector.model_hint", "llama")
    writer.add_int32("controlvector.layer_count", len(tensors))
    for name, tensor in tensors.items():
        writer.add_tensor(name, tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def save_svec(path, directions, **others):
    path.write_text(json.dumps({"model_type": "llama", "directions": directions, **others}))


@dataclass
class PeerVector:
    layer_activations: dict
    layer_type: str

    __module__ = "steering_vectors.steering_vector"
    __qualname__ = "SteeringVector"


def save_steering_vector(path, activations, layer_type="decoder_block", dump=torch.save):
    """A pickle that names steering-vectors' class, which can't be imported afterwards."""
    module = ModuleType(PeerVector.__module__)
    module.SteeringVector = PeerVector
    with patch.dict(sys.modules, {"steering_vectors": module, module.__name__: module}), path.open("wb") as file:
        dump(PeerVector(activations, layer_type), file)
