"""libjpeg is the reference: the walk must never vouch for a file on which it would remark."""

import io
import os
import subprocess
import sys

import numpy as np
import pytest
import simplejpeg
from PIL import Image

import prepare
from prepare.formats.images import jpeg, photo
from prepare.formats.images.jpeg_walk import Walker
from prepare.kernels.images.huffman import RUNS, TABLE_BYTES, find_runs, is_whole

TRIES = int(os.environ.get("DSPREP_FUZZ_TRIES", 3000))
FRAMES, HUFFMAN = (0xC0, 0xC1), 0xC4


def saved(mode="RGB", size=(67, 43), **options):
    """It goes from flat to noisy, so blocks end early, late and at their last coefficient."""
    noise = np.random.default_rng(0).normal(size=(*size[::-1], 3))
    pixels = 128 + noise * np.geomspace(0.1, 200, size[0])[:, None]
    image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).convert(mode)
    image.save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


def sampled(subsampling):
    return simplejpeg.encode_jpeg(simplejpeg.decode_jpeg(saved()), colorsubsampling=subsampling)


def segment_of(data, *markers):
    return next(segment for segment in jpeg.segments(data) if segment.marker in markers)


def overwritten(data, at, new):
    return data[:at] + new + data[at + len(new) :]


def with_frame_bytes(data, at, new):
    return overwritten(data, segment_of(data, *FRAMES).start + 4 + at, new)


def is_vouched_for(data):
    """A small file is walked only if the one before it had its header."""
    walker = Walker()
    return walker.vouches_for(data) or walker.vouches_for(data)


def remark_of_libjpeg(data):
    try:
        simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1)
    except ValueError as error:
        return str(error)
    return None


PLAIN = {
    "usual": saved(),
    "grey": saved("L"),
    "grey with a sampling": with_frame_bytes(saved("L"), 7, b"\x22"),
    "CMYK": saved("CMYK"),
    "one pixel": saved(size=(1, 1)),
    "own tables": saved(optimize=True),
    "long codes": saved(quality=100, subsampling=0),
    "short codes": saved(quality=2, optimize=True),
    "wide quantisers": saved(qtables=[[300] * 64]),
    "a thumbnail": saved(exif=b"Exif\0\0" + saved(size=(8, 8))),
    "a trailer": saved() + saved("L"),
    **{name: sampled(name) for name in ("422", "440", "411")},
}


@pytest.mark.parametrize("name", PLAIN)
def test_vouches_for_a_whole_file_and_for_no_part_of_it(name):
    data = PLAIN[name]
    assert is_vouched_for(data)
    assert remark_of_libjpeg(data) is None
    start, end = segment_of(data, jpeg.SCAN).stop, list(jpeg.segments(data))[-1].start
    assert not any(is_vouched_for(data[:stop]) for stop in range(start - 20, end + 2))
    assert not any(is_vouched_for(data[:stop] + jpeg.END) for stop in range(start, end - 1))


def without_tables(data):
    tables = [segment for segment in jpeg.segments(data) if segment.marker == HUFFMAN]
    return data[: tables[0].start] + data[tables[-1].stop :]


@pytest.mark.parametrize(
    "data",
    [
        saved(progressive=True),
        saved().replace(b"\xff\xda", b"\xff\xdd\0\4\0\2\xff\xda"),  # Restarts that never come.
        without_tables(saved()),
        saved()[:-2] + bytes(30) + jpeg.END,
        saved().replace(b"\xff\xda", b"\0\0\xff\xda"),
        saved().replace(b"JFIF\0\1", b"JFIF\0\7"),
        saved().replace(b"\0\x3f\0", b"\0\0\0", 1),
        with_frame_bytes(saved(), 0, b"\x0c"),  # Twelve bits.
        with_frame_bytes(saved(), 8, b"\3"),  # No such quantiser.
        with_frame_bytes(saved(), 1, b"\0\0"),
        with_frame_bytes(saved("L", (1, 65_500)), 1, (65_501).to_bytes(2, "big")),
    ],
    ids=range(11),
)
def test_leaves_odd_files_to_libjpeg(data):
    assert not is_vouched_for(data)


def damaged(data, start, stop, random):
    at, count = int(random.integers(start, stop)), int(random.choice([1, 1, 2, 9]))
    match random.integers(5):
        case 0:
            return overwritten(data, at, bytes([data[at] ^ 1 << random.integers(8)]))
        case 1:
            return overwritten(data, at, random.bytes(count))
        case 2:
            return overwritten(data, at, bytes(random.choice([0, 1, 2, 17, 255], count).tolist()))
        case 3:
            return data[:at] + data[at + count :]
    return data[:at] + random.bytes(count) + data[at:]


@pytest.mark.parametrize("where", ["header", "frame", "tables", "scan", "coded data"])
def test_vouches_for_no_damage_that_libjpeg_notices(where):
    random, files, vouched = np.random.default_rng(0), list(PLAIN.values()), 0
    for number in range(TRIES):
        data = files[number % len(files)]
        scan, frame = segment_of(data, jpeg.SCAN), segment_of(data, *FRAMES)
        start, stop = {
            "header": (2, scan.stop),
            "frame": (frame.start, frame.stop),
            "tables": (segment_of(data, HUFFMAN).start, scan.start),
            "scan": (scan.start, scan.stop),
            "coded data": (scan.stop, len(data)),
        }[where]
        if is_vouched_for(data := damaged(data, start, stop, random)):
            vouched += 1
            assert remark_of_libjpeg(data) is None, number
    assert 0 < vouched < TRIES


def test_no_table_leads_the_kernels_astray():
    """libjpeg would refuse most of these tables. `test_jit.py` runs this with bounds checks on."""
    random, runs = np.random.default_rng(0), np.empty((4, RUNS), np.int32)
    for _ in range(TRIES):
        tables = random.integers(256, size=(4, TABLE_BYTES), dtype=np.uint8)
        tables[:, :16] = random.integers(random.choice([1, 2, 3, 256]), size=(4, 16))
        tables[:, : random.integers(16)] = 0
        if random.random() < 0.3:  # The longest blocks, or the shortest.
            tables[:, 16:] = random.choice([0x0F, 0])
        size = int(random.integers(600))
        coded = random.bytes(size) if random.random() < 0.5 else bytes(size)
        coded = coded.replace(b"\xff", b"\xff\0") + jpeg.END
        tables = np.frombuffer(tables.tobytes(), np.uint8).reshape(4, -1)
        find_runs(tables, runs)
        blocks = np.array([0, 0, 2], np.uint8)
        assert not is_whole(np.frombuffer(coded, np.uint8), tables, runs, blocks, 2**60)


def write_classes(source, files):
    for number, data in enumerate(files):
        (folder := source / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        (folder / f"{number:03}.jpg").write_bytes(data)


@pytest.mark.parametrize("recipe", ["images", "faces"])
def test_a_cache_has_the_same_bytes_whichever_check_ran(tmp_path, monkeypatch, recipe):
    random, whole = np.random.default_rng(0), saved(size=(300, 300), quality=95)
    broken = [damaged(whole, 2, stop, random) for stop in (700, len(whole)) for _ in range(20)]
    write_classes(source := tmp_path / "source", [whole, whole[:-2], *broken])
    verdicts, vouches_for = [], Walker.vouches_for

    def watched(walker, data):
        verdicts.append(vouches_for(walker, data))
        return verdicts[-1]

    def built(many):
        monkeypatch.setattr(photo, "_MANY_FILES", many)
        out = tmp_path / str(many)
        result = getattr(prepare, recipe)(source, out=out, workers=1, on_error="skip")
        return result.outputs[0].path.read_bytes(), result.skipped

    monkeypatch.setattr(Walker, "vouches_for", watched)
    monkeypatch.setattr(photo, "_MANY_BYTES", 0)
    by_libjpeg = built(10**9)
    assert by_libjpeg[1]
    assert not verdicts
    assert built(0) == by_libjpeg
    assert set(verdicts) == {True, False}


@pytest.mark.parametrize(("count", "size", "is_loaded"), [(50, 2**20, False), (250, 2**18, True)])
def test_only_a_large_job_loads_the_kernels(tmp_path, count, size, is_loaded):
    write_classes(tmp_path / "source", [saved().ljust(size, b"\0")] * count)
    code = (
        "import prepare, sys; prepare.images('source', out='out', workers=1);"
        "print(any(name in sys.modules for name in ('numba', 'prepare.kernels.images.huffman')))"
    )
    found = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert found == f"{is_loaded}\n"
