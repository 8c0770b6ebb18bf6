load("@cuda//:config.bzl", "NVCC")
load("//bazel:feature.bzl", "voxelflow_library")

package(default_visibility = ["//visibility:public"])

exports_files(["exports.lds"])

# Every folder here is a feature: see //bazel:feature.bzl.
FEATURES = [
    "//tf_ops/" + name
    for name in subpackages(
        include = ["*"],
        exclude = ["glue"],
    )
]

[
    voxelflow_library(
        name = "all_" + kind,
        tags = ["manual"],
        deps = [feature + ":" + kind for feature in FEATURES],
    )
    for kind in [
        "ops",
        "cuda",
        "emulated",
        "standalone",
    ]
]

filegroup(
    name = "ptxas",
    srcs = [feature + ":ptxas" for feature in FEATURES],
    tags = ["manual"],
)

# Every op with its kernels, for linking into a binary.
voxelflow_library(
    name = "voxelflow",
    deps = [
        ":all_ops",
        "//tf_ops/glue",
    ] + ([":all_cuda"] if NVCC else []),
)

cc_binary(
    name = "libvoxelflow.so",
    additional_linker_inputs = ["exports.lds"],
    linkopts = ["-Wl,--version-script=$(location exports.lds)"],
    linkshared = True,
    deps = [":voxelflow"],
)
