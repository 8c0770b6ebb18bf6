"""The targets of one folder under tf_ops."""

load(":cuda.bzl", "nvcc_objects")

COPTS = [
    "-std=c++17",
    "-O3",
    "-fexceptions",
    "-fvisibility=hidden",
    # Fused multiply-adds are written out, so that rounding never depends on the optimiser.
    "-ffp-contract=off",
    "-Wall",
    "-Wno-unknown-pragmas",
]

def voxelflow_library(name, copts = [], **kwargs):
    """A cc_library with the project's flags, whose registrations survive linking."""
    native.cc_library(name = name, copts = COPTS + copts, alwayslink = True, linkstatic = True, **kwargs)

def voxelflow_feature(name, deps = ["//tf_ops/core"], cpu_deps = []):
    """Compiles a folder's files according to their names.

    `*_op.cc` registers ops and is the only kind that sees TensorFlow.
    `*_kernel.cc` is compiled for both devices, `*_gpu.cu.cc` for CUDA, and any
    other `*.cc` for the CPU.

    Args:
      name: The folder's name.
      deps: The features whose headers this one includes.
      cpu_deps: Plain libraries for the CPU sources.
    """
    op_srcs = native.glob(["*_op.cc"], allow_empty = True)
    cuda_srcs = native.glob(["*_kernel.cc", "*_gpu.cu.cc"], allow_empty = True)
    on_request = {"tags": ["manual"], "visibility": ["//visibility:public"]}
    voxelflow_library(
        name = name,
        srcs = native.glob(["*.cc"], exclude = ["*_op.cc", "*_gpu.cu.cc"], allow_empty = True),
        hdrs = native.glob(["*.h"]),
        visibility = ["//visibility:public"],
        deps = deps + cpu_deps,
    )
    voxelflow_library(
        name = "ops",
        srcs = op_srcs,
        copts = ["-O1"],
        deps = [name, "//tf_ops/glue:op"],
        **on_request
    )
    nvcc_objects(name = "nvcc", srcs = cuda_srcs, deps = [name], tags = ["manual"])
    voxelflow_library(name = "cuda", srcs = [":nvcc"] if cuda_srcs else [], deps = [name, "@cuda//:runtime"], **on_request)
    native.filegroup(name = "ptxas", srcs = [":nvcc"], output_group = "ptxas", **on_request)

    # For tests: the CUDA sources on the CPU, and the ops without TensorFlow.
    voxelflow_library(
        name = "emulated",
        srcs = cuda_srcs,
        copts = ["-O1", "-fno-strict-aliasing"],
        local_defines = ["VOXELFLOW_DEVICE_CUDA"],
        deps = [name, "//tests/emulation:cuda"],
        **on_request
    )
    voxelflow_library(
        name = "standalone",
        srcs = op_srcs,
        copts = ["-O0"],
        local_defines = ["VOXELFLOW_STANDALONE"],
        deps = [name, "//tf_ops/glue:op_header", "//tests/standalone:register_op"],
        **on_request
    )
