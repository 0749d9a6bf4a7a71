"""Reusing host memory. A fresh page costs a fault, several times the price of filling it."""

import ctypes
import platform
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

SMALL_BYTES = 1 << 20
KEPT_BUFFERS = 8
LARGEST_HEAP_BYTES = 32 << 20
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4

_spare: deque[np.ndarray] = deque(maxlen=KEPT_BUFFERS)


def host_buffer(size: int) -> np.ndarray:
    """Give `size` uninitialised bytes, aligned to 64.

    A buffer comes back here when the last view of it dies, and the next gradient of that size takes it again.
    """
    if size < SMALL_BYTES:
        return np.empty(size, np.uint8)
    for _ in range(len(_spare)):
        try:
            block = _spare.popleft()
        except IndexError:  # Another thread took the last one.
            continue
        if len(block) == size + 64:
            break
        _spare.append(block)
    else:
        # Once a block this large has been freed, glibc also stops returning smaller temporaries to the system.
        np.empty(LARGEST_HEAP_BYTES - (1 << 20), np.uint8)
        block = np.empty(size + 64, np.uint8)
    # Through a memoryview, so that views of the result refer to it, and not straight to the block.
    buffer = np.frombuffer(block.data, np.uint8, size, -block.ctypes.data % 64)
    weakref.finalize(buffer, _spare.append, block)
    return buffer


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Have glibc keep what is freed, where it would hand a train step's tensors back to the system each time."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_MAX, 0)
    libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
    try:
        yield
    finally:
        # The settings cannot be read, so these are the ones that glibc reaches by itself once it has seen such tensors.
        libc.mallopt(M_MMAP_MAX, 65536)
        libc.mallopt(M_MMAP_THRESHOLD, LARGEST_HEAP_BYTES)
        libc.mallopt(M_TRIM_THRESHOLD, 2 * LARGEST_HEAP_BYTES)
        libc.malloc_trim(0)
