"""pcapAE's layout: an HDF5 group a fragment, named "0" to "n-1", and nothing else in the root.

A group has `data` uint8 (1, side, side) and `label` int32 (packets, 2). h5py's low-level calls are
used because they are more than twice as fast, and can leave the clock out.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from h5py import h5d, h5f, h5g, h5p, h5s, h5t
from numpy.typing import NDArray

from prepare.errors import DataError

Fragment = tuple[NDArray[Any], NDArray[Any]]  # Its square of bytes, and its table of packets.

# pcapAE opens the file with swmr=True, which needs HDF5 1.10's structures. "latest" would give
# those of the library at hand, which an older one cannot open.
LIBVER = h5f.LIBVER_V110


def write_groups(hdf5: Any, fragments: Iterable[Fragment]) -> None:
    for_group, for_dataset = h5p.create(h5p.GROUP_CREATE), h5p.create(h5p.DATASET_CREATE)
    for_group.set_obj_track_times(False)
    for_dataset.set_obj_track_times(False)
    root = hdf5.id
    for number, (data, packets) in enumerate(fragments):
        if packets[-1, 0] >= 2**31:
            raise DataError("pcapAE's layout holds up to 2**31 - 1 packets. Pass --format hdf5.")
        group = h5g.create(root, b"%d" % number, gcpl=for_group)
        for name, kind, array in (
            (b"data", h5t.NATIVE_UINT8, data[None]),
            (b"label", h5t.NATIVE_INT32, packets.astype(np.int32)),
        ):
            dataset = h5d.create(group, name, kind, h5s.create_simple(array.shape), for_dataset)
            dataset.write(h5s.ALL, h5s.ALL, array, kind)


def _read(root: Any, name: bytes, dtype: type, most: int) -> NDArray[Any]:
    dataset = h5d.open(root, name)
    if dataset.get_space().get_simple_extent_npoints() > most:
        raise ValueError(f"{name.decode()} is larger than a fragment can be")
    array: NDArray[Any] = np.empty(dataset.shape, dtype)
    dataset.read(h5s.ALL, h5s.ALL, array)
    return array


def read_group(hdf5: Any, number: int, chunk: int) -> Fragment:
    data = _read(hdf5.id, b"%d/data" % number, np.uint8, chunk)
    packets = _read(hdf5.id, b"%d/label" % number, np.int32, 2 * chunk)
    return data[0], packets.astype(np.int64)
