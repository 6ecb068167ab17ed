import numpy as np
import pytest

import prepare


@pytest.fixture(scope="session")
def slopes(tmp_path_factory):
    """Three tilted planes with every column. The second lies far off, and so has an origin."""

    def plane(number):
        random = np.random.default_rng(number)
        plan = random.uniform(-2, 2, (2000 + 500 * number, 2))
        points = np.c_[plan, plan @ [0.5, 0.25] + 3].astype(np.float32)
        return {
            "points": points,
            "origin": np.array([7e5, 6e6, 900.0]) if number == 1 else np.zeros(3),
            "colors": random.random(points.shape, np.float32),
            "normals": np.tile(np.float32([-2, -1, 4]) / np.float32(21**0.5), (len(plan), 1)),
            "intensity": random.random(len(plan), np.float32),
            "return_number": random.integers(1, 5, len(plan)).astype(np.float32),
            "labels": random.integers(-1, 5, len(plan), np.int32),
        }

    ragged = [name for name in plane(0) if name != "origin"]
    out = tmp_path_factory.mktemp("slopes")
    result = prepare.convert(range(3), plane, out=out, ragged=ragged, workers=1)
    return prepare.open_cache(result.outputs[0].path)
