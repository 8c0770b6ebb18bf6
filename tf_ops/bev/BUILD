load("//bazel:feature.bzl", "voxelflow_feature")

voxelflow_feature(
    name = "bev",
    deps = [
        "//tf_ops/clouds",
        "//tf_ops/segments",
    ],
)
