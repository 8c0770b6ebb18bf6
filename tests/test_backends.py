"""Runs tests/ops again: on each other vector target, and on the emulated CUDA kernels."""

import ctypes
import os
import subprocess
import sys

import pytest

import voxelflow as vf
from tests.support import BUILT, ROOT

TARGETS = ["baseline", "avx2", "avx512", "avx512bf16"]


def backends():
    library = ctypes.CDLL(vf.library_path())
    library.voxelflow_vector_target.restype = ctypes.c_char_p
    lesser = TARGETS[: TARGETS.index(library.voxelflow_vector_target().decode())]
    return {
        "emulated CUDA": {"VOXELFLOW_LIBRARY": str(BUILT / "libvoxelflow_emulated.so")},
        **{target: {"VOXELFLOW_SIMD": target} for target in lesser},
    }


@pytest.fixture(scope="module")
def runs(request, tmp_path_factory):
    """Starts the selected runs together, since each keeps little more than one core busy."""
    selected = [
        i.callspec.params["backend"] for i in request.session.items if i.path == request.path
    ]
    started = {}
    for name in set(selected):
        log = tmp_path_factory.mktemp("backend") / "log"
        # Only convolution has code for the target above this one.
        tests = "tests/ops/test_convolution_ops.py" if name == "avx512" else "tests/ops"
        command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", tests]
        environment = {**os.environ, **backends()[name], "CUDA_VISIBLE_DEVICES": ""}
        with log.open("w") as file:
            process = subprocess.Popen(command, cwd=ROOT, env=environment, stdout=file, stderr=file)
        started[name] = process, log
    yield started
    for process, _ in started.values():
        process.kill()


@pytest.mark.parametrize("backend", backends())
def test_the_op_tests_pass_on(runs, backend):
    process, log = runs[backend]
    assert process.wait() == 0, log.read_text()[-20000:]
