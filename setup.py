"""Has Bazel build the op library, and ties the package to the TensorFlow that it was built for."""

import importlib.metadata
import os
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent


def tensorflow_requirement() -> list[str]:
    for name in ("tensorflow-cpu", "tensorflow"):
        for found in importlib.metadata.distributions(name=name):
            return [f"{name}=={'.'.join(found.version.split('.')[:2])}.*"]
    # pip asks for the build's requirements before it has installed them.
    return ["tensorflow"]


class NativeDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


class BazelBuild(build_ext):
    def run(self) -> None:
        environment = {**os.environ, "PYTHON": sys.executable}
        subprocess.run(["sh", "configure.sh"], cwd=ROOT, env=environment, check=True)
        subprocess.run(["build/bazel", "--batch", "build", "//:package_data"], cwd=ROOT, check=True)
        package = Path(ROOT / "python" if self.editable_mode else self.build_lib, "voxelflow")
        package.mkdir(parents=True, exist_ok=True)
        for file in (ROOT / "build/bazel-bin/package_data").iterdir():
            shutil.copyfile(file, package / file.name)


class AnyPythonWheel(bdist_wheel):
    """TensorFlow loads the library, so it does not depend on Python's version."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    distclass=NativeDistribution,
    cmdclass={"build_ext": BazelBuild, "bdist_wheel": AnyPythonWheel},
    install_requires=["numpy<2.6", *tensorflow_requirement()],
)
