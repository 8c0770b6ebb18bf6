"""Loads the op library, after checking that it was built for this TensorFlow."""

import functools
import json
import os
import warnings
from pathlib import Path
from typing import Any

import tensorflow as tf

__all__ = ["library_path"]

_PACKAGE = Path(__file__).resolve().parent


def library_path() -> str:
    """The path of the op library, for `tf.load_op_library`.

    >>> import tensorflow as tf
    >>> ops = tf.load_op_library(vf.library_path())
    >>> ops.nn_distance([[[0.0, 0, 0]]], [[[0.0, 3, 4]]]).dist1.numpy()
    array([[25.]], dtype=float32)
    """
    return os.environ.get("VOXELFLOW_LIBRARY") or str(_PACKAGE / "libvoxelflow.so")


def _minor(version: str) -> str:
    return ".".join(version.split(".")[:2])


def _read_build_info() -> dict[str, Any]:
    path = _PACKAGE / "build_info.json"
    if not path.exists():
        raise ImportError("voxelflow has not been built. In its checkout, run `make build`.")
    info: dict[str, Any] = json.loads(path.read_text())
    if _minor(info["tensorflow"]) != _minor(tf.__version__):
        raise ImportError(
            f"voxelflow was built against TensorFlow {info['tensorflow']}, but {tf.__version__} is "
            f"installed. Run `pip install '{info['distribution']}=={_minor(info['tensorflow'])}.*'`"
            ", or rebuild in voxelflow's checkout with `pip install --no-build-isolation .`"
        )
    return info


BUILD_INFO = _read_build_info()
_MODULE = tf.load_op_library(library_path())


@functools.cache
def _warn_if_gpu_is_unused() -> None:
    if not BUILD_INFO["cuda"] and tf.config.get_visible_devices("GPU"):
        warnings.warn(
            "TensorFlow sees a GPU, but voxelflow was built without CUDA and runs on the CPU. "
            "Rebuild it with `VOXELFLOW_CUDA=1 pip install .`",
            stacklevel=3,
        )


class _RawOps:
    """The generated op functions.

    The GPU is looked for on first use: at import, that would fix `CUDA_VISIBLE_DEVICES` too early.
    """

    def __getattr__(self, name: str) -> Any:
        function = getattr(_MODULE, name)
        _warn_if_gpu_is_unused()
        setattr(self, name, function)
        return function


raw_ops = _RawOps()
