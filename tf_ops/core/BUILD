load("//bazel:feature.bzl", "voxelflow_feature")

voxelflow_feature(
    name = "core",
    cpu_deps = ["@highway"],
    deps = [],
)
