"""Imports the libraries of the optional extras when they are first needed."""

import importlib
from typing import Any


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"vf.{extra} needs {error.name}, which is not installed. In voxelflow's checkout, run "
            f"`pip install '.[{extra}]'`."
        ) from None
