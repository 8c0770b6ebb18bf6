load("//bazel:feature.bzl", "voxelflow_feature")

voxelflow_feature(
    name = "point_voxel",
    deps = [
        "//tf_ops/segments",
        "//tf_ops/voxels",
    ],
)
