load("//bazel:feature.bzl", "voxelflow_feature")

voxelflow_feature(
    name = "farthest_points",
    deps = ["//tf_ops/search"],
)
