load("//bazel:feature.bzl", "voxelflow_feature")

voxelflow_feature(
    name = "voxels",
    deps = [
        "//tf_ops/clouds",
        "//tf_ops/core",
        "//tf_ops/kernel_map",
    ],
)
