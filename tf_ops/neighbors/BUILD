load("//bazel:feature.bzl", "voxelflow_feature")

voxelflow_feature(
    name = "neighbors",
    deps = [
        "//tf_ops/nn_distance",
        "//tf_ops/search",
    ],
)
