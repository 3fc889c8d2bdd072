"""Keeping freed memory for the next block.

glibc hands large freed buffers back to the system, so each block of a model would fault its activations in anew, page
by page. That can take a fifth of a forward pass on a CPU.
"""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from malloc.h
LARGEST_REUSED = 32 << 20  # bytes in one buffer: the most that glibc allows
MOST_KEPT = 1 << 30  # bytes


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Afterwards the limits are those that glibc itself settles on in a process that frees large buffers."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(M_MMAP_THRESHOLD, LARGEST_REUSED)
    mallopt(M_TRIM_THRESHOLD, MOST_KEPT)
    try:
        yield
    finally:
        mallopt(M_TRIM_THRESHOLD, 2 * LARGEST_REUSED)
