load("//bazel:feature.bzl", "voxelflow_feature")

voxelflow_feature(
    name = "nn_distance",
    deps = ["//tf_ops/search"],
)
