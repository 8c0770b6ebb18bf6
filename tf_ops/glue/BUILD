load("//bazel:feature.bzl", "voxelflow_library")

package(default_visibility = ["//visibility:public"])

voxelflow_library(
    name = "op_header",
    hdrs = ["op.h"],
    deps = ["//tf_ops/core"],
)

# What an _op.cc may include.
voxelflow_library(
    name = "op",
    deps = [
        ":op_header",
        "@tensorflow//:framework",
    ],
)

voxelflow_library(
    name = "kernels",
    srcs = [
        "op_kernel.cc",
        "shape_fn.cc",
        "tensorflow_bridge.cc",
        "tensorflow_bridge.h",
        "xla_custom_call.cc",
        "xla_op_kernel.cc",
        "xla_through_host.cc",
    ],
    hdrs = [
        "huge_pages.h",
        "xla.h",
    ],
    copts = [
        "-O1",
        "-Wno-sign-compare",
        "-Wno-return-type",
    ],
    linkopts = ["-ldl"],
    deps = [
        ":op",
        "@tensorflow//:xla",
    ],
)

voxelflow_library(
    name = "glue",
    srcs = ["run_on_host.cc"],
    deps = [":kernels"],
)
