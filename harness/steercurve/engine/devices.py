"""Which device a model runs on, and whether bfloat16 is fast there."""

import torch

from steercurve.core.errors import InputError


def pick_device(requested: str | None) -> str:
    """The best device there is, unless one is named. `auto` spreads the model over all GPUs."""
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    usable = [kind for kind, present in available.items() if present]
    if requested not in (None, "auto") and str(requested).partition(":")[0] not in usable:
        raise InputError(f"model.device: '{requested}' is not available here; choose from {', '.join(usable)}, auto")
    return requested or usable[0]


def is_fast_in_bfloat16(device: str) -> bool:
    """Without instructions of its own, bfloat16 is emulated, and far slower than float32."""
    if device == "cpu":
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    is_cuda = device.startswith(("cuda", "auto")) and torch.cuda.is_available()
    return is_cuda and torch.cuda.is_bf16_supported(including_emulation=False)
