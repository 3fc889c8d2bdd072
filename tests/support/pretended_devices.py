"""Devices that exist only in name. Their tensors compute on the CPU, and refuse to be mixed or read as CUDA's do.

Registering them changes torch for the whole process, so `pretending` belongs in a process of its own. They show
nothing of a GPU's kernels, memory or speed, and take no branch that tests for "cuda".
"""

from contextlib import contextmanager
from unittest import mock

import torch
from accelerate.hooks import AlignDevicesHook, add_hook_to_module
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

KIND = "pretended"
FIRST, SECOND = f"{KIND}:0", f"{KIND}:1"
CPU = torch.device("cpu")
MAY_MIX = {"aten::copy_", "aten::_has_compatible_shallow_copy_type"}
TAKES_CPU_INDICES = {"aten::index", "aten::index_put", "aten::index_put_", "aten::_index_put_impl_"}


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, on_cpu, device):
        layout = {"strides": on_cpu.stride(), "storage_offset": on_cpu.storage_offset(), "dtype": on_cpu.dtype}
        with torch.inference_mode(on_cpu.is_inference()):
            tensor = cls._make_wrapper_subclass(cls, on_cpu.shape, device=device, **layout)
        tensor.on_cpu = on_cpu
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        with Devices():
            return operator(*args, **kwargs or {})

    def tolist(self):
        return self.on_cpu.tolist()


class Devices(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, operator._schema.name
        if name == "aten::to":  # whose device may be a positional argument; its parts name it
            with self:
                return operator.decompose(*args, **kwargs)
        inputs_device = _common_device(name, args, kwargs)
        device = kwargs.get("device") or inputs_device
        cpu_args, cpu_kwargs = tree_map_only(DeviceTensor, lambda tensor: tensor.on_cpu, (args, kwargs))
        if device.type != KIND:
            return operator(*cpu_args, **cpu_kwargs)
        if "device" in kwargs:
            cpu_kwargs["device"] = CPU
        result = operator(*cpu_args, **cpu_kwargs)
        if operator._schema.is_mutable and isinstance(result, torch.Tensor):
            return kwargs.get("out", args[0])
        device = torch.device(KIND, device.index or 0)
        return tree_map_only(torch.Tensor, lambda tensor: DeviceTensor(tensor, device), result)


def _common_device(name, args, kwargs):
    if name in MAY_MIX:
        return args[0].device
    if name in TAKES_CPU_INDICES:
        args = args[0], [index for index in args[1] if isinstance(index, DeviceTensor)], args[2:]
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    devices = {tensor.device for tensor in tensors if tensor.ndim or not tensor.is_cpu}  # a CPU's scalar goes anywhere
    if len(devices) > 1:
        raise RuntimeError(f"{name} was given tensors on {' and '.join(sorted(map(str, devices)))}")
    return next(iter(devices), CPU)


@contextmanager
def pretending():
    torch.utils.backend_registration._setup_privateuseone_for_python_backend(KIND)
    torch._C._set_only_lift_cpu_tensors(True)  # `torch.tensor(..., device=)` then moves its result where this sees it
    torch.__future__.set_overwrite_module_params_on_conversion(True)  # a moved weight is of another class
    # Autograd has no threads for these devices. Leaving inference mode would undo one switch around everything.
    in_this_thread = torch.autograd.set_multithreading_enabled(False)(torch.autograd.backward)
    with mock.patch("torch.autograd.backward", in_this_thread), mock.patch("torch.accelerator.empty_cache"), Devices():
        yield


def spread(model):
    """A tiny Llama with its upper half on the second device, under the hooks that `device_map="auto"` sets."""
    decoder, half = model.model, len(model.model.layers) // 2
    lower = [decoder.embed_tokens, decoder.rotary_emb, *decoder.layers[:half]]
    upper = [*decoder.layers[half:], decoder.norm, model.lm_head]
    for device, modules in ((FIRST, lower), (SECOND, upper)):
        for module in modules:
            add_hook_to_module(module.to(device), AlignDevicesHook(device))
    return add_hook_to_module(model, AlignDevicesHook(FIRST, io_same_device=True))
