import numpy as np
import pytest

from prepare import Loader, WindowBatches


def starts(cache, **settings):
    return np.hstack([batch.indices for batch in Loader(cache, WindowBatches(**settings))]).tolist()


@pytest.mark.parametrize(
    ("inputs", "outputs", "normalize"), [(10, 10, True), (1, 0, False), (3, 1, True)]
)
def test_a_window_is_consecutive_fragments(fragments, inputs, outputs, normalize):
    kind = WindowBatches(train=False, inputs=inputs, outputs=outputs, normalize=normalize, stride=7)
    for batch in Loader(fragments, kind):
        assert batch.inputs.dtype == batch.targets.dtype == "f4"
        for i, first in enumerate(batch.indices):
            window = [fragments[first + n] for n in range(inputs + outputs)]
            frames = np.float32([[f["data"]] for f in window]) / np.float32(255 if normalize else 1)
            assert np.array_equal(batch.inputs[i], frames[:inputs])
            assert np.array_equal(batch.targets[i], frames[inputs:] if outputs else frames)
            assert batch.labels[i].tolist() == [f["label"] for f in window[:inputs]]
            assert np.array_equal(
                batch.packets[i], np.vstack([f["packets"] for f in window[:inputs]])
            )


def test_stride_and_fraction(fragments):
    every = list(range(len(fragments) - 19))
    assert starts(fragments, train=False) == every
    assert starts(fragments, train=False, stride=3) == every[::3]
    assert (
        starts(fragments, train=False, stride=3, fraction=0.5) == every[::3][: len(every[::3]) // 2]
    )
    assert every == sorted(starts(fragments)) != starts(fragments)
    with pytest.raises(ValueError, match="There are no windows"):
        starts(fragments, inputs=len(fragments))


def test_the_whole_cache_as_one_flat_array(fragments):
    flat = fragments.flat()
    assert np.array_equal(flat, [fragment["data"].ravel() for fragment in fragments])
    assert fragments.flat("label").shape == (len(fragments),)
    assert not flat.flags.writeable
    with pytest.raises(ValueError, match="column must be one of data, label, time_ns"):
        fragments.flat("packets")
