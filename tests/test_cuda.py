"""The CUDA build, the emulation and the GPU check, as far as they go without a GPU."""

import os
import re
import signal
import subprocess
import sys

import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels
from tensorflow.python.util._pywrap_kernel_registry import TryFindKernelClass

import voxelflow as vf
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


def nodes_without_a_gpu_kernel(function, *specs):
    """TensorFlow would run these on the CPU without a word, and copy their tensors both ways."""

    def step(*inputs):
        sources = tf.nest.flatten(inputs, expand_composites=True)
        sources = [source for source in sources if source.dtype.is_floating]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            result = function(*inputs)
        return tape.gradient(result, [*sources, *tape.watched_variables()])

    nodes = tf.function(step, autograph=False).get_concrete_function(*specs).graph.as_graph_def()
    for node in nodes.node:
        node.device = "/device:GPU:0"
    return {node.op for node in nodes.node if not TryFindKernelClass(node.SerializeToString())}


@needs_cuda_build
@pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="TensorFlow has no GPU kernels")
def test_training_steps_need_no_op_that_the_gpu_lacks():
    unet = vf.models.MinkUNet(2, 0.1, widths=(4, 4, 4), depths=1, dtype="mixed_bfloat16")

    def sparse(points):
        x = vf.SparseTensor(points, points, voxel_size=0.1, quantize=True)
        pooled = vf.refine(vf.max_pool(x, 2), 2, target=x)
        read = vf.voxel_to_point(pooled, points).values.values
        return (
            unet((points, points), training=True),
            read,
            vf.chamfer_distance(points, points),
        )

    def bev(depth, images, geom):
        return vf.voxel_align_fast(depth, images, geom, 4, 4)

    assert not nodes_without_a_gpu_kernel(
        sparse, tf.RaggedTensorSpec([None, None, 3], "float32", 1)
    )
    shapes = [None, 1, 3, 2, 2], [None, 1, 4, 2, 2], [None, 1, 3, 2, 2, 3]
    assert not nodes_without_a_gpu_kernel(bev, *map(tf.TensorSpec, shapes))
    assert "Fill" in nodes_without_a_gpu_kernel(
        lambda x: (tf.fill(tf.shape(x), tf.constant(0, tf.uint32)), x)[1], tf.TensorSpec([None])
    )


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
    done = gpu_check("pooling", "--steps", "sanitize", PATH=f"{tmp_path}:{os.environ['PATH']}")
    assert done.returncode == 1 and "racecheck" in done.stderr and "memcheck" not in done.stderr
