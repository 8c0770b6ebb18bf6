load("@cuda//:config.bzl", "NVCC")
load("//bazel:gather.bzl", "gather")

# What pytest needs beside the package.
gather(
    name = "test_data",
    srcs = [
        "//tests/emulation:faulty_kernels",
        "//tests/emulation:libvoxelflow_emulated.so",
        "//tests/production:linked_server",
        "//tests/standalone:libstandalone_emulated.so",
    ] + ([
        "//tests/standalone:libstandalone_cuda.so",
        "//tf_ops:ptxas",
    ] if NVCC else []),
)
