"""Builds a wheel for each TensorFlow, tests it on each Python, and prints the table."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from tests import installed

TENSORFLOWS = [
    f"{name}=={minor}.*" for minor in ("2.21", "2.22") for name in ("tensorflow", "tensorflow-cpu")
]


def succeeds(step, *arguments):
    try:
        step(*arguments)
    except subprocess.CalledProcessError:
        return False
    return True


def build(tensorflow, python, folder):
    requirements = tensorflow, "numpy<2.6", "setuptools>=77"
    builder = installed.new_environment(python, folder / "venv", *requirements)
    options = ["--quiet", "--no-build-isolation", "--no-deps", "--wheel-dir", folder]
    installed.run(builder, "-m", "pip", "wheel", *options, ".", VOXELFLOW_CUDA="0")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.versions", description=__doc__)
    parser.add_argument("--pythons", nargs="+", default=["python3.10", "python3.13"])
    parser.add_argument("--tensorflows", nargs="+", default=TENSORFLOWS)
    options = parser.parse_args()
    passed = {}
    for tensorflow in options.tensorflows:
        with tempfile.TemporaryDirectory() as name:
            built = succeeds(build, tensorflow, options.pythons[0], Path(name))
            for python in options.pythons:
                wheels = Path(name).glob("*.whl")
                passed[tensorflow, python] = built and succeeds(installed.check, *wheels, python)
    for (tensorflow, python), result in passed.items():
        print(f"{tensorflow:<26}{Path(python).name:<14}{'passed' if result else 'FAILED'}")
    sys.exit(not all(passed.values()))


if __name__ == "__main__":
    main()
