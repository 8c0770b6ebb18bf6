"""Checks the CUDA kernels on a GPU: against the CPU, under compute-sanitizer, and for speed.

Needs NumPy, and PyTorch for the peers; no TensorFlow, Bazel or network. `make gpu-check` builds
the library beforehand, on any machine.
"""

import argparse
import importlib
import pkgutil
import shutil
import subprocess
import sys
import traceback
from pathlib import Path

from tests.gpu_check.compare import Comparison
from tests.gpu_check.timing import Timer
from tests.standalone.library import Library

HERE = Path(__file__).resolve().parent
SANITIZERS = ("memcheck", "racecheck", "initcheck", "synccheck")


def run_modules(folder, features, argument):
    """Calls each module's `run(argument)`, and returns the names of those that failed."""
    failed = []
    for module in pkgutil.iter_modules([str(HERE / folder)]):
        if not features or module.name in features:
            try:
                importlib.import_module(f"tests.gpu_check.{folder}.{module.name}").run(argument)
            except Exception:
                traceback.print_exc()
                failed.append(f"{folder}/{module.name}")
    return failed


def compare(options):
    comparison = Comparison(Library(options.library))
    failed = run_modules("cases", options.features, comparison)
    print(f"{comparison.calls} calls of {len(comparison.compared)} ops agree with the CPU")
    unchecked = [] if options.features else comparison.library.ops.keys() - comparison.compared
    return failed + [f"{op} was not compared" for op in sorted(unchecked)]


def sanitize(options):
    sanitizer = shutil.which("compute-sanitizer")
    if sanitizer is None:
        return ["compute-sanitizer is not on the PATH"]
    check = [sys.executable, "-m", "tests.gpu_check", *options.features, "--steps", "compare"]
    check += ["--library", str(options.library)]
    runs = {
        tool: subprocess.Popen([sanitizer, "--tool", tool, "--error-exitcode", "1", *check])
        for tool in SANITIZERS
    }
    return [f"compute-sanitizer --tool {tool}" for tool, run in runs.items() if run.wait()]


def time(options):
    timer = Timer(Library(options.library), options.rehearse)
    return run_modules("timings", options.features, timer) + timer.failed


def main():
    steps = {step.__name__: step for step in (compare, time, sanitize)}
    parser = argparse.ArgumentParser(prog="python3 -m tests.gpu_check", description=__doc__)
    parser.add_argument("features", nargs="*", help="module names in cases/; all by default")
    parser.add_argument("--steps", nargs="+", choices=steps, default=list(steps))
    parser.add_argument(
        "--library", default=HERE.parents[1] / "build/gpu_check/libstandalone_cuda.so"
    )
    parser.add_argument(
        "--rehearse", action="store_true", help="tiny timings, for an emulated build"
    )
    options = parser.parse_args()
    if not Path(options.library).exists():
        sys.exit(f"{options.library} is missing: run `make gpu-check` first.")
    sys.stdout.reconfigure(line_buffering=True)
    failed = [failure for step in options.steps for failure in steps[step](options)]
    if failed:
        sys.exit("FAILED: " + "; ".join(failed))
    print("Passed:", ", ".join(options.steps))


if __name__ == "__main__":
    main()
