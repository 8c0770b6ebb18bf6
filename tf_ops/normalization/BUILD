load("//bazel:feature.bzl", "voxelflow_feature")

voxelflow_feature(
    name = "normalization",
    deps = ["//tf_ops/core"],
)
