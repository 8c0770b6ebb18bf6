"""Finds Bazel, Highway and nvcc, or installs them from conda-forge into a cache."""

import fcntl
import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(
    os.environ.get("VOXELFLOW_CACHE")
    or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "voxelflow"
)
BAZEL_VERSION = (ROOT / ".bazelversion").read_text().strip()
CUDA_PACKAGES = [
    "cuda-version=12.9",
    "cuda-nvcc-tools",
    "cuda-nvcc-impl",
    "cuda-cudart-dev",
    "cuda-cudart-static",
    "cuda-cccl",
]

_INSTALL = """
import asyncio, os, sys
from rattler import VirtualPackage, install, solve

async def main(prefix, *specs):
    records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=False)

asyncio.run(main(*sys.argv[1:]))
os._exit(0)  # Rattler's threads can crash an interpreter that is shutting down.
"""


def output_of(*command: str | Path, timeout: float = 60) -> str:
    """What the command prints, or "" if it is missing or fails."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, cwd=ROOT)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout if done.returncode == 0 else ""


def conda_prefix(name: str, *specs: str) -> Path:
    """A folder that holds the conda-forge packages `specs`, installed on first use."""
    prefix = CACHE / f"{name}-{hashlib.sha256(' '.join(specs).encode()).hexdigest()[:8]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / ".complete").exists():
            print(f"Installing {name} from conda-forge into {CACHE}", file=sys.stderr)
            command = [sys.executable, "-c", _INSTALL, str(prefix), *specs]
            if subprocess.run(command, env=_environment_with_rattler()).returncode:
                sys.exit(f"Could not install {name}. Install it yourself: {' '.join(specs)}")
            (prefix / ".complete").touch()
    return prefix


def _environment_with_rattler() -> dict[str, str]:
    if output_of(sys.executable, "-c", "import rattler; print(1)"):
        return dict(os.environ)
    target = CACHE / f"rattler-{sys.implementation.cache_tag}"
    pip = [sys.executable, "-m", "pip", "install", "-q", "--target", str(target), "py-rattler"]
    if not target.exists() and subprocess.run(pip).returncode:
        sys.exit("Could not install py-rattler, which fetches the tools: pip install py-rattler")
    return {**os.environ, "PYTHONPATH": str(target)}


def bazel_prefix() -> Path:
    return conda_prefix("bazel", f"bazel={BAZEL_VERSION}")


def conda_bazel() -> str:
    """A shell command that starts conda-forge's Bazel."""
    prefix = bazel_prefix()
    # Its helpers find their libraries only from an install base inside the prefix.
    return shlex.join(
        [
            "env",
            f"JAVA_HOME={prefix}/lib/jvm",
            f"{prefix}/bin/bazel-real",
            f"--output_user_root={prefix}/share/bazel",
        ]
    )


def find_bazel() -> tuple[str, str]:
    """A shell command that starts the pinned Bazel, and where it comes from."""
    for name in ("bazelisk", "bazel"):
        path = shutil.which(name)
        if path and f"bazel {BAZEL_VERSION}" in output_of(path, "--version"):
            return shlex.quote(path), path
    return conda_bazel(), "conda-forge"


def find_highway() -> Path:
    """The folder that holds Highway 1.3's `hwy/`."""
    for prefix in (sys.prefix, "/usr/local", "/usr"):
        header = Path(prefix, "include/hwy/base.h")
        if header.exists() and "HWY_MAJOR 1\n#define HWY_MINOR 3\n" in header.read_text():
            return header.parent.parent
    return conda_prefix("highway", "libhwy=1.3") / "include"


def find_cuda() -> tuple[Path, Path]:
    """An nvcc 12.8 or 12.9 and its static runtime: TensorFlow uses CUDA 12, sm_120 needs 12.8."""
    for nvcc in (
        f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin/nvcc",
        shutil.which("nvcc"),
    ):
        if nvcc and re.search(r"release 12\.[89]\b", output_of(nvcc, "--version")):
            toolkit = Path(nvcc).resolve().parent.parent
            if runtime := _static_runtime(toolkit):
                return Path(nvcc), runtime
    toolkit = conda_prefix("cuda", *CUDA_PACKAGES)
    return toolkit / "bin/nvcc", _static_runtime(toolkit) or sys.exit(f"No runtime in {toolkit}")


def _static_runtime(toolkit: Path) -> Path | None:
    return next(toolkit.glob("targets/*/lib/libcudart_static.a"), None)
