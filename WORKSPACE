workspace(name = "voxelflow")

load("//bazel:repositories.bzl", "cuda_repository", "highway_repository", "tensorflow_repository")

tensorflow_repository(name = "tensorflow")

highway_repository(name = "highway")

cuda_repository(name = "cuda")

# Bazel would download these three for its own use. With stand-ins, the build needs no network.
local_repository(
    name = "rules_cc",
    path = "bazel/stubs/rules_cc",
)

local_repository(
    name = "rules_python",
    path = "bazel/stubs/rules_python",
)

local_repository(
    name = "bazel_skylib",
    path = "bazel/stubs/bazel_skylib",
)
