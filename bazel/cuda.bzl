"""Compiles sources with nvcc, keeping ptxas's report of each."""

load("@cuda//:config.bzl", "ARCHITECTURES", "NVCC")

def _nvcc_objects(context):
    if not NVCC:
        fail("CUDA is off: run VOXELFLOW_CUDA=1 ./configure.sh first.")
    headers = depset(transitive = [dep[CcInfo].compilation_context.headers for dep in context.attr.deps])
    flags = [
        "-x=cu",
        "-c",

        # For the host's part, which only queues kernels. Device code is always fully optimised.
        "-O1",

        # As on the CPU, fused multiply-adds are written out. The emulation then rounds alike.
        "-fmad=false",
        "-std=c++17",
        "-I.",
        "-DNDEBUG",
        "-DVOXELFLOW_DEVICE_CUDA",
        "--extended-lambda",
        "--expt-relaxed-constexpr",
        "--Werror=cross-execution-space-call",
        "-Xptxas=-v",
        "-Xfatbin=-compress-all",
        "-Xcompiler=-fPIC,-fvisibility=hidden,-ffp-contract=off",
        "-gencode=arch=compute_{0},code=compute_{0}".format(ARCHITECTURES[-1]),
    ] + ["-gencode=arch=compute_{0},code=sm_{0}".format(arch) for arch in ARCHITECTURES]
    objects, reports = [], []
    for source in context.files.srcs:
        stem = context.label.name + "/" + source.basename
        objects.append(context.actions.declare_file(stem + ".pic.o"))
        reports.append(context.actions.declare_file(stem + ".ptxas"))
        context.actions.run_shell(
            inputs = depset([source], transitive = [headers]),
            outputs = [objects[-1], reports[-1]],
            command = 'report=$1; shift; "$@" 2>"$report" || { cat "$report" >&2; exit 1; }',
            arguments = [reports[-1].path, NVCC] + flags + [source.path, "-o", objects[-1].path],
            mnemonic = "Nvcc",
            progress_message = "Compiling %s for CUDA" % source.short_path,
            use_default_shell_env = True,
        )
    return [DefaultInfo(files = depset(objects)), OutputGroupInfo(ptxas = depset(reports))]

nvcc_objects = rule(
    implementation = _nvcc_objects,
    attrs = {
        "deps": attr.label_list(providers = [CcInfo]),
        "srcs": attr.label_list(allow_files = [".cc"]),
    },
)
