load("//bazel:gather.bzl", "gather")

# What the Python package needs beside its sources.
gather(
    name = "package_data",
    srcs = [
        "//tf_ops:libvoxelflow.so",
        "@tensorflow//:build_info.json",
    ],
)
