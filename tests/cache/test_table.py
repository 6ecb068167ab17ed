"""A block whose samples were never joined must stand for the same table as one that was."""

import numpy as np
import pytest

from prepare.cache.table import Table, ragged
from prepare.engine.gathering import Gatherer

CLOUD = np.arange(30_000, dtype=np.float32).reshape(-1, 3)


def gathered(values):
    gatherer = Gatherer("train", ["x"], None)
    for value in values:
        gatherer.add_sample({"x": value}, 0, "sample")
    return gatherer.take_block().table


@pytest.mark.parametrize(
    "values",
    [
        [CLOUD, CLOUD[:0], CLOUD[5:9]],
        [CLOUD[::-2], np.asfortranarray(CLOUD)],
        [CLOUD, np.zeros(0, np.int64), CLOUD],
        [CLOUD.astype(">f4"), CLOUD.astype(">f4")],
        [CLOUD.tobytes(), b"", b"file"],
        [CLOUD],
    ],
    ids=["plain", "strided", "empty of another type", "big-endian", "files", "one"],
)
def test_pieces_stand_for_their_joined_column(values):
    arrays = [np.frombuffer(v, np.uint8) if isinstance(v, bytes) else v for v in values]
    table, joined = gathered(values), Table(ragged("x", arrays))
    assert len(table) == len(values)
    assert (table.columns(), table.checksums()) == (joined.columns(), joined.checksums())
    assert b"".join(table.buffers("x")) == joined.arrays["x"].tobytes()
    assert [row.tobytes() for row in table.rows("x")] == [row.tobytes() for row in joined.rows("x")]
    assert np.array_equal(table.arrays["x"], joined.arrays["x"])


def test_large_samples_are_not_copied_to_be_summed_and_written():
    table = gathered([CLOUD, CLOUD])
    table.columns(), table.checksums()
    assert all(np.shares_memory(data, CLOUD) for data in table.buffers("x"))
