import os
import resource
import subprocess
import sys

from tests.running import ROOT


def test_no_kernel_reads_or_writes_out_of_bounds(tmp_path):
    """numba checks no index unless asked, so the kernels' tests run once more with checks on."""
    tests = [
        "kernels/points",
        "kernels/packets",
        "formats/points",
        "formats/packets",
        "recipes/test_pcap_modes.py",
        "recipes/test_pcap_labels.py",
        "loading/images/test_crops.py",
        "loading/images/test_detection.py::test_resizes_as_pillow_does",
        "loading/images/test_faces.py",
    ]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-qx", *(ROOT / "tests" / test for test in tests)],
        env={**os.environ, "NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout


def test_a_kernel_runs_with_nowhere_to_cache_it():
    # For code without a file, numba raises just as it does when no cache folder is writable.
    code = "from prepare.kernels.jit import kernel; print(kernel(lambda x: x + 1)(1))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "2\n"


def test_a_damaged_or_unwritable_cache_of_kernels_does_no_harm(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "from prepare.kernels.jit import kernel\n@kernel\ndef f(x): return x + 1\nprint(f(1))"
    )

    def output(**options):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        return subprocess.check_output([sys.executable, script], env=environment, **options)

    assert output(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9, 9))) == b"2\n"
    assert output() == b"2\n"
    (index,) = tmp_path.rglob("*.nbi")
    index.write_bytes(b"")
    assert output() == b"2\n"
    assert index.stat().st_size
