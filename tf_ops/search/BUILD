load("//bazel:feature.bzl", "voxelflow_feature")

voxelflow_feature(
    name = "search",
    deps = ["//tf_ops/clouds"],
)
