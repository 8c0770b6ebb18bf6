load("//bazel:feature.bzl", "voxelflow_feature")

voxelflow_feature(
    name = "pooling",
    deps = [
        "//tf_ops/kernel_map",
        "//tf_ops/segments",
        "//tf_ops/voxels",
    ],
)
