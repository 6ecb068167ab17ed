import re

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from prepare.kernels.points.fixed_text import read_fixed

NUMBER = rb"-?\d\.\d{6}"
numbers = st.integers(-9_999_999, 9_999_999).map(lambda n: b"%.6f" % (n / 1e6))


def test_every_value_has_the_bits_of_a_parse_through_float64():
    for first in range(0, 10_000_000, 1_000_000):
        millionths = np.arange(first, first + 1_000_002) % 10_000_000
        text = np.full((len(millionths), 9), ord("."), np.uint8)
        for place, position in enumerate((7, 6, 5, 4, 3, 2, 0)):
            text[:, position] = millionths // 10**place % 10 + ord("0")
        text[:, 8] = np.resize(list(b",,\n"), len(text))
        found = read_fixed(text.tobytes(), b",", 1)
        assert found.tobytes() == (millionths / 1e6).astype(np.float32).tobytes()


def test_keeps_the_sign_of_zero():
    found = read_fixed(b"-0.000000,0.000000,-1.500000\n", b",", 1)
    assert found.tobytes() == np.float32([-0.0, 0.0, -1.5]).tobytes()


@settings(max_examples=1500)
@given(st.data(), st.sampled_from([1, 2]), st.sampled_from([b",", b";", b" "]))
def test_accepts_exactly_the_official_shape(data, triples, separator):
    row = st.lists(numbers, min_size=3 * triples, max_size=3 * triples).map(separator.join)
    text = bytearray(b"\n".join(data.draw(st.lists(row, min_size=1, max_size=4))) + b"\n")
    for _ in range(data.draw(st.integers(0, 2))):
        at = data.draw(st.integers(0, len(text)))
        wrong = data.draw(st.lists(st.sampled_from(b"-.,; \n\r/:0e\0\xb5\xff"), max_size=2))
        text[at : at + data.draw(st.integers(0, 2))] = wrong

    found = read_fixed(bytes(text), separator, triples)

    if re.fullmatch(rb"(%s\n)+" % separator.join([NUMBER] * 3 * triples), text):
        expected = np.float32([float(word) for word in re.findall(NUMBER, text)])
        assert np.hstack(found).tobytes() == expected.tobytes()
    else:
        assert found is None
