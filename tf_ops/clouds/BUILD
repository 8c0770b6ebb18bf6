load("//bazel:feature.bzl", "voxelflow_feature")

voxelflow_feature(
    name = "clouds",
    deps = ["//tf_ops/core"],
)
