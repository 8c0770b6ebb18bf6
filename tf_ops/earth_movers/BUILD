load("//bazel:feature.bzl", "voxelflow_feature")

voxelflow_feature(
    name = "earth_movers",
    deps = ["//tf_ops/search"],
)
