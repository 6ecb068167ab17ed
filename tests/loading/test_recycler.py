import numpy as np

from prepare.loading.recycler import Recycler


def test_memory_is_reused_only_once_no_view_is_left():
    recycler = Recycler(np.float32)
    first = recycler.empty((4, 5))
    address, view = first.ctypes.data, memoryview(first[1:].T[0].view(np.int32))
    del first
    second = recycler.empty((4, 5))
    assert second.ctypes.data != address
    del view
    assert recycler.empty((3, 5)).ctypes.data == address
    assert recycler.empty((9, 5)).shape == (9, 5)
