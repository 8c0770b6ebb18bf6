load("//bazel:feature.bzl", "voxelflow_feature")

voxelflow_feature(
    name = "convolution",
    deps = ["//tf_ops/kernel_map"],
)
