import os
import resource
import shutil
import subprocess
import sys

import pytest

from tests.running import ROOT


def test_kernels_stay_in_bounds_and_suit_other_cpus(tmp_path):
    """The kernels' tests run once more, with numba's bounds checks on and for a generic CPU.

    They compare with exact references or pinned digests, so that CPU must give the same bytes.
    """
    tests = [
        "kernels/points",
        "kernels/packets",
        "formats/points",
        "formats/packets",
        "formats/images/test_png_kernel.py",
        "recipes/test_pcap_modes.py",
        "recipes/test_pcap_labels.py",
        "loading/images/test_crops.py",
        "loading/images/test_detection.py::test_resizes_as_pillow_does",
        "loading/images/test_faces.py",
        "loading/points/test_scenes.py",
        "loading/points/test_voxels.py",
        "recipes/test_pcap_sequences.py",
        "recipes/test_pcap_flow_splits.py",
        "recipes/test_pcap_flow_labels.py",
        "loading/test_any_cache.py::test_a_class_share_and_jitter",
        "loading/test_any_cache.py::test_bytes_are_the_same_pixels_before_normalising",
        "loading/test_draws.py",
        "kernels/aarch64.py",
    ]
    numba_settings = {
        "NUMBA_BOUNDSCHECK": "1",
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-qx", *(ROOT / "tests" / test for test in tests)],
        env=os.environ | numba_settings,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout


def test_a_kernel_runs_with_nowhere_to_cache_it():
    # For code without a file, numba raises just as it does when no cache folder is writable.
    code = "from prepare.kernels.jit import kernel; print(kernel(lambda x: x + 1)(1))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "2\n"


def test_a_damaged_stale_or_foreign_kernel_is_never_run(tmp_path):
    shutil.copy(ROOT / "prepare/kernels/disk_cache.py", tmp_path)  # It watches its own folder.
    (script := tmp_path / "script.py").write_text(
        "import disk_cache, sys\nsys.modules['prepare.kernels.disk_cache'] = disk_cache\n"
        "from prepare.kernels.jit import kernel\n@kernel\ndef f(x): return x + 1\nprint(f(1))"
    )

    def output(preexec_fn=None, **variables):
        variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)} | variables
        command = [sys.executable, script]
        return subprocess.check_output(command, env=variables, preexec_fn=preexec_fn)

    assert output(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9, 9))) == b"2\n"
    assert output() == b"2\n"
    (saved,) = tmp_path.rglob("*.kernel")
    whole = saved.read_bytes()
    for damaged in (b"", whole[:900] + bytes(2000) + whole[2900:]):
        saved.write_bytes(damaged)
        assert output() == b"2\n"
        assert saved.read_bytes() != damaged
    assert output(NUMBA_CPU_NAME="generic") == b"2\n"
    assert len(list(tmp_path.rglob("*.kernel"))) == 2
    script.write_text(script.read_text().replace("x + 1", "x + 2"))
    assert output() == b"3\n"


@pytest.mark.parametrize(
    "change",
    [
        "del caching.FunctionCache",
        "del caching.Cache._load_overload",
        "caching.Cache._save_overload = lambda self: None",
        "del caching.Cache.cache_path",
    ],
)
def test_kernels_run_if_numbas_private_classes_change(tmp_path, change):
    (script := tmp_path / "script.py").write_text(
        "import numba\nnumba.njit(lambda: 0)()\n"  # numba's own modules still need the old names.
        f"from numba.core import caching\n{change}\n"
        "from prepare.kernels.jit import kernel\n@kernel\ndef f(x): return x + 1\nprint(f(1))"
    )
    assert subprocess.check_output([sys.executable, script]) == b"2\n"
