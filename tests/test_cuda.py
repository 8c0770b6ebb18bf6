"""The CUDA build, the emulation and the GPU check, as far as they go without a GPU."""

import os
import re
import signal
import subprocess
import sys

import pytest
from tensorflow.python.framework import kernels

from tests.standalone.library import Library
from tests.support import BUILT, ROOT
from voxelflow._library import BUILD_INFO

STANDALONE = BUILT / "libstandalone_emulated.so"
needs_cuda_build = pytest.mark.skipif(not BUILD_INFO["cuda"], reason="built without CUDA")


@pytest.mark.parametrize("op", Library(STANDALONE).ops)
def test_every_op_has_its_kernels(op):
    assert op.startswith("Voxelflow") or op in ("NnDistance", "NnDistanceGrad")
    devices = {kernel.device_type for kernel in kernels.get_registered_kernels_for_op(op).kernel}
    assert devices & {"CPU", "GPU"} == ({"CPU", "GPU"} if BUILD_INFO["cuda"] else {"CPU"})


@needs_cuda_build
def test_no_kernel_of_ours_spills_registers():
    reports = "".join(path.read_text() for path in BUILT.glob("*.ptxas"))
    spills = re.findall(
        r"Function properties for (_ZN9voxelflow\S+)\n.* (\d+) bytes spill stores", reports
    )
    assert len(spills) > 20
    assert [name for name, size in spills if int(size)] == []


@needs_cuda_build
def test_the_gpu_check_loads_without_tensorflow():
    libraries = subprocess.check_output(["ldd", BUILT / "libstandalone_cuda.so"], text=True)
    assert "tensorflow" not in libraries and "not found" not in libraries
    assert Library(BUILT / "libstandalone_cuda.so").ops == Library(STANDALONE).ops


@pytest.mark.parametrize(
    ("fault", "status", "report"),
    [
        ("none", 0, ""),
        ("missing_barrier", 1, "wrong result"),
        ("warp_barrier_for_block", 1, "wrong result"),
        ("uninitialised_read", 1, "wrong result"),
        ("divergent_barrier", 1, "divergent barrier"),
        ("write_past_end", 1, "write outside an allocation"),
        ("write_before_start", 1, "write outside an allocation"),
        ("read_past_end", -signal.SIGSEGV, ""),
        ("host_read", -signal.SIGSEGV, ""),
    ],
)
def test_the_emulation_catches(tmp_path, fault, status, report):
    done = subprocess.run(
        [BUILT / "faulty_kernels", fault], capture_output=True, text=True, cwd=tmp_path
    )
    assert (done.returncode, done.stdout.strip()) == (status, report)


def gpu_check(*arguments, **environment):
    command = [sys.executable, "-m", "tests.gpu_check", *arguments, "--rehearse"]
    environment = {**os.environ, **environment}
    return subprocess.run(
        [*command, "--library", STANDALONE],
        cwd=ROOT,
        env=environment,
        capture_output=True,
        text=True,
    )


def test_the_gpu_check_passes_on_the_emulation():
    done = gpu_check("--steps", "compare", "time")
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_gpu_check_fails_when_a_sanitizer_does(tmp_path):
    mock = tmp_path / "compute-sanitizer"
    mock.write_text('#!/bin/sh\n[ "$2" = memcheck ] || exit 1\nshift 4\nexec "$@"\n')
    mock.chmod(0o755)
    done = gpu_check("nn_distance", "--steps", "sanitize", PATH=f"{tmp_path}:{os.environ['PATH']}")
    assert done.returncode == 1 and "racecheck" in done.stderr and "memcheck" not in done.stderr
