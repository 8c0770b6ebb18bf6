"""Writes .bazelrc.local and the launcher build/bazel for the TensorFlow of this Python."""

import importlib.metadata
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import tools

RELEASE_ARCHITECTURES = "75,80,86,89,90,100,120"
OLDEST_ARCHITECTURE = 70  # The first with tensor cores.
SUPPORTED_TENSORFLOW = ("2.21", "2.22")

_PROBE = """
import json, tensorflow as tf
print(json.dumps({
    "version": tf.__version__,
    "include": tf.sysconfig.get_include(),
    "compile": tf.sysconfig.get_compile_flags(),
    "link": tf.sysconfig.get_link_flags(),
}))
"""


def find_tensorflow() -> dict[str, Any]:
    probe = subprocess.run([sys.executable, "-c", _PROBE], capture_output=True, text=True)
    if probe.returncode:
        sys.exit(
            f"{probe.stderr}\n{sys.executable} cannot import TensorFlow. "
            "Run `pip install tensorflow 'numpy<2.6'`, "
            "or name another Python: PYTHON=/path/to/python ./configure.sh"
        )
    found: dict[str, Any] = json.loads(probe.stdout.splitlines()[-1])
    if ".".join(found["version"].split(".")[:2]) not in SUPPORTED_TENSORFLOW:
        sys.exit(
            f"TensorFlow {found['version']} is installed, but voxelflow builds against "
            f"{' and '.join(SUPPORTED_TENSORFLOW)}: "
            f"pip install 'tensorflow=={SUPPORTED_TENSORFLOW[-1]}.*'"
        )
    cpu_only = any(importlib.metadata.distributions(name="tensorflow-cpu"))
    return {**found, "distribution": "tensorflow-cpu" if cpu_only else "tensorflow"}


def cuda_architectures() -> str:
    """The compute capabilities to compile for, or "" for a CPU-only build."""
    request = os.environ.get("VOXELFLOW_CUDA", "")
    if request not in ("", "0", "1"):
        sys.exit(f"VOXELFLOW_CUDA must be 0 or 1, got {request!r}")
    cards = tools.output_of("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader")
    has_driver = bool(cards) or Path("/proc/driver/nvidia/version").exists()
    if request == "0" or not (request or has_driver):
        return ""
    installed = sorted({int(card.replace(".", "")) for card in cards.split() if card[0].isdigit()})
    usable = [str(card) for card in installed if card >= OLDEST_ARCHITECTURE]
    if installed and not usable and not request:
        print(f"The CUDA kernels need sm_{OLDEST_ARCHITECTURE}; this GPU is sm_{installed[-1]}.")
        return ""
    chosen = os.environ.get("VOXELFLOW_CUDA_ARCHS") or ",".join(usable) or "all"
    if not re.fullmatch(r"all|\d+(,\d+)*", chosen):
        sys.exit(f"VOXELFLOW_CUDA_ARCHS must be `all` or a list such as 80,90, got {chosen!r}")
    return RELEASE_ARCHITECTURES if chosen == "all" else chosen


def main() -> None:
    compiler = shutil.which(os.environ.get("CC", "gcc"))
    if not compiler or not shutil.which("g++"):
        sys.exit("No C++ compiler found. Install g++ (Debian and Ubuntu: apt install g++).")
    tensorflow = find_tensorflow()
    bazel, bazel_source = tools.find_bazel()
    highway = tools.find_highway()
    architectures = cuda_architectures()
    nvcc, cuda_runtime = tools.find_cuda() if architectures else ("", "")

    build_info = {
        "tensorflow": tensorflow["version"],
        "distribution": tensorflow["distribution"],
        "cuda": bool(nvcc),
    }
    settings = {
        "CC": compiler,
        "TF_INCLUDE_DIR": tensorflow["include"],
        "TF_DEFINES": json.dumps([f[2:] for f in tensorflow["compile"] if f.startswith("-D")]),
        "TF_LINK_FLAGS": json.dumps([shlex.quote(flag) for flag in tensorflow["link"]]),
        "VOXELFLOW_BUILD_INFO": json.dumps(build_info),
        "HIGHWAY_INCLUDE_DIR": highway,
        "CUDA_NVCC": nvcc,
        "CUDA_RUNTIME": cuda_runtime,
        "CUDA_ARCHITECTURES": architectures,
    }
    options = [f"--repo_env={name}={value}" for name, value in settings.items()]
    options.append(f"--disk_cache={tools.CACHE / 'objects'}")
    (tools.ROOT / ".bazelrc.local").write_text(
        "".join(f"common {shlex.quote(option)}\n" for option in options)
    )
    launcher = tools.ROOT / "build/bazel"
    launcher.parent.mkdir(exist_ok=True)
    launcher.write_text(f'#!/bin/sh\nexec {bazel} "$@"\n')
    launcher.chmod(0o755)

    cuda = f"{nvcc}, sm {architectures}" if nvcc else "off (VOXELFLOW_CUDA=1 turns it on)"
    print(
        f"TensorFlow  {tensorflow['distribution']} {tensorflow['version']}, in {sys.prefix}\n"
        f"Compiler    {compiler}\n"
        f"Bazel       {tools.BAZEL_VERSION}, from {bazel_source}\n"
        f"Highway     {highway}\n"
        f"CUDA        {cuda}\n"
        "Build with  build/bazel build //tf_ops:libvoxelflow.so"
    )


if __name__ == "__main__":
    main()
