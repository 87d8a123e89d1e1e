"""Tune how a process that is our own manages its memory. It imports no torch."""

import atexit
import ctypes
import gc
import platform
from importlib import import_module

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """Have glibc keep freed activations for the next step, for the rest of this process.

    Left alone, it returns large blocks to the system, which must then clear every page again.
    glibc can't be asked for its settings, so this can't be undone: call it where a process
    starts, and never from code that runs in the caller's.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 1 << 30)
        libc.mallopt(_M_TRIM_THRESHOLD, (1 << 31) - 1)


def import_for_good(module: str) -> None:
    """Import it, and hide all that exists by then from the garbage collector.

    torch and timm make a million objects that are never freed. The collector would go through them
    many times while they load, and in each full collection afterwards.
    """
    gc.disable()
    try:
        import_module(module)
    finally:
        gc.freeze()
        atexit.register(gc.unfreeze)  # or nanobind, in triton, reports them as leaks
        gc.enable()
