load("//bazel:feature.bzl", "COPTS", "voxelflow_library")

package(default_visibility = ["//visibility:public"])

voxelflow_library(
    name = "cuda",
    srcs = [
        "device_memory.cc",
        "fibers.cc",
    ],
    hdrs = glob(["include/**"]),
    # The fortified longjmp refuses to change stacks.
    copts = ["-U_FORTIFY_SOURCE"],
    includes = ["include"],
    deps = ["//tf_ops/core"],
)

# The op library, with every CPU kernel replaced by the emulated CUDA kernel.
cc_binary(
    name = "libvoxelflow_emulated.so",
    srcs = ["run_on_host.cc"],
    additional_linker_inputs = ["//tf_ops:exports.lds"],
    copts = COPTS,
    linkopts = ["-Wl,--version-script=$(location //tf_ops:exports.lds)"],
    linkshared = True,
    deps = [
        "//tests/standalone:emulated_device",
        "//tf_ops:all_emulated",
        "//tf_ops:all_ops",
        "//tf_ops/glue:kernels",
    ],
)

cc_binary(
    name = "faulty_kernels",
    srcs = ["faulty_kernels.cc"],
    copts = COPTS,
    deps = [":cuda"],
)
