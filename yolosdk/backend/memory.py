"""Large host buffers, reused once nothing refers to them."""

import weakref
from collections import deque

import numpy as np

SMALL_BYTES = 1 << 20
KEPT_BUFFERS = 8

_spare: deque[np.ndarray] = deque(maxlen=KEPT_BUFFERS)


def host_buffer(size: int) -> np.ndarray:
    """Give `size` uninitialised bytes, aligned to 64.

    Fresh memory costs a page fault for each page, several times the price of filling it. So a buffer comes back here
    when the last view of it dies, and the next gradient of that size takes it again.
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
        block = np.empty(size + 64, np.uint8)
    # Through a memoryview, so that views of the result refer to it, and not straight to the block.
    buffer = np.frombuffer(block.data, np.uint8, size, -block.ctypes.data % 64)
    weakref.finalize(buffer, _spare.append, block)
    return buffer
