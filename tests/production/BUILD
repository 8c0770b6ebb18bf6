load("//bazel:feature.bzl", "COPTS")

# Links the ops in, as a TensorFlow Serving build does.
cc_binary(
    name = "linked_server",
    srcs = ["linked_server.cc"],
    copts = COPTS,
    visibility = ["//tests:__pkg__"],
    deps = ["//tf_ops:voxelflow"],
)
