"""The installed TensorFlow, Highway and CUDA, as configure.sh found them."""

def _setting(context, name):
    value = context.getenv(name)
    if value == None:
        fail("%s is not set: run ./configure.sh first." % name)
    return value

_TENSORFLOW_BUILD = """
package(default_visibility = ["@voxelflow//tf_ops/glue:__pkg__"])

exports_files(["build_info.json"], visibility = ["//visibility:public"])

cc_library(
    name = "framework",
    hdrs = glob(["include/" + name + "/**" for name in {framework}], allow_empty = True),
    defines = {defines},
    includes = ["include"],
    linkopts = {linkopts},
)

cc_library(
    name = "xla",
    hdrs = glob(["include/" + name + "/**" for name in {xla}], allow_empty = True),
    includes = ["include/" + name for name in {xla}],
    linkopts = ["-l:libtensorflow_cc.so.2"],
    deps = [":framework"],
)
"""

def _tensorflow_repository(context):
    context.symlink(_setting(context, "TF_INCLUDE_DIR"), "include")
    context.file("build_info.json", _setting(context, "VOXELFLOW_BUILD_INFO"), executable = False)
    context.file("BUILD", _TENSORFLOW_BUILD.format(
        defines = json.decode(_setting(context, "TF_DEFINES")),
        linkopts = json.decode(_setting(context, "TF_LINK_FLAGS")),
        framework = ["Eigen", "absl", "google", "ml_dtypes", "tensorflow", "third_party", "tsl", "unsupported", "xla"],
        xla = [
            "external/farmhash_archive/src",
            "external/highwayhash",
            "external/llvm-project/llvm/include",
            "external/llvm-project/mlir/include",
        ],
    ))

tensorflow_repository = repository_rule(implementation = _tensorflow_repository)

# TensorFlow exports hwy:: symbols of its own, so only the headers are used.
_HIGHWAY_BUILD = """
cc_library(
    name = "highway",
    hdrs = glob(["include/hwy/**"]),
    defines = ["HWY_HEADER_ONLY"],
    includes = ["include"],
    visibility = ["//visibility:public"],
)
"""

def _highway_repository(context):
    context.symlink(_setting(context, "HIGHWAY_INCLUDE_DIR") + "/hwy", "include/hwy")
    context.file("BUILD", _HIGHWAY_BUILD)

highway_repository = repository_rule(implementation = _highway_repository)

# The static runtime lets the library load on a machine that has no driver.
_CUDA_BUILD = """
cc_library(
    name = "runtime",
    srcs = glob(["libcudart_static.a"], allow_empty = True),
    linkopts = ["-ldl", "-lrt", "-lpthread"],
    visibility = ["//visibility:public"],
)
"""

def _cuda_repository(context):
    nvcc = _setting(context, "CUDA_NVCC")
    if nvcc:
        context.symlink(_setting(context, "CUDA_RUNTIME"), "libcudart_static.a")
    context.file("BUILD", _CUDA_BUILD)
    context.file("config.bzl", "NVCC = %r\nARCHITECTURES = %r\n" % (
        nvcc,
        _setting(context, "CUDA_ARCHITECTURES").split(","),
    ))

cuda_repository = repository_rule(implementation = _cuda_repository)
