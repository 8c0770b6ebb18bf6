load("//bazel:cuda.bzl", "nvcc_objects")
load("//bazel:feature.bzl", "COPTS", "voxelflow_library")

package(default_visibility = ["//visibility:public"])

voxelflow_library(
    name = "register_op",
    hdrs = ["register_op.h"],
    deps = ["//tf_ops/core"],
)

voxelflow_library(
    name = "device",
    hdrs = ["device.h"],
    deps = ["//tf_ops/core"],
)

nvcc_objects(
    name = "cuda_device",
    srcs = ["device_gpu.cu.cc"],
    tags = ["manual"],
    deps = [":device"],
)

voxelflow_library(
    name = "emulated_device",
    srcs = ["device_gpu.cu.cc"],
    deps = [
        ":device",
        "//tests/emulation:cuda",
    ],
)

voxelflow_library(
    name = "c_api",
    srcs = ["c_api.cc"],
    local_defines = ["VOXELFLOW_STANDALONE"],
    deps = [
        ":device",
        ":register_op",
        "//tf_ops:all_standalone",
        "//tf_ops/glue:op_header",
    ],
)

# Every op behind a C function, with no TensorFlow.
[
    cc_binary(
        name = name,
        srcs = srcs,
        additional_linker_inputs = ["//tf_ops:exports.lds"],
        copts = COPTS,
        linkopts = ["-Wl,--version-script=$(location //tf_ops:exports.lds)"],
        linkshared = True,
        tags = ["manual"],
        deps = [":c_api"] + deps,
    )
    for name, srcs, deps in [
        (
            "libstandalone_cpu.so",
            ["no_device.cc"],
            [":device"],
        ),
        (
            "libstandalone_cuda.so",
            [":cuda_device"],
            ["//tf_ops:all_cuda"],
        ),
        (
            "libstandalone_emulated.so",
            [],
            [
                ":emulated_device",
                "//tf_ops:all_emulated",
            ],
        ),
    ]
]
