"""What every format is read into: one array a named column."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Columns: TypeAlias = dict[str, Array]
Names: TypeAlias = Sequence[str] | None

AXES = ("x", "y", "z")
COLORS = ("red", "green", "blue")


def name_columns(arrays: Sequence[Array], names: Names) -> Columns:
    """Without names, x, y and z come first. A column with no name is `column_<index>`."""
    if names is None:
        if len(arrays) < 3:
            raise ValueError(f"a point needs 3 columns, but there are {len(arrays)}")
        names = [*AXES, *[""] * (len(arrays) - 3)]
    if len(names) != len(arrays):
        raise ValueError(f"it has {len(arrays)} columns, but {len(names)} names: {list(names)}")
    keys = [name or f"column_{index}" for index, name in enumerate(names)]
    if repeated := {key for key in keys if keys.count(key) > 1}:
        raise ValueError(f"two columns are named {min(repeated)!r}")
    return dict(zip(keys, arrays, strict=True))


def check_count(promised: int, found: int, what: str = "points") -> None:
    if found != promised:
        cause = "it is truncated: " if found < promised else ""
        raise ValueError(f"{cause}its header promises {promised} {what}, but it holds {found}")


def narrow_decimal_positions(columns: Columns) -> Columns:
    """Makes positions that were written in decimal float32, if that loses none of their digits."""
    positions = np.array([columns[axis] for axis in AXES], np.float64)
    with np.errstate(all="ignore"):
        narrow = positions.astype(np.float32)
        # float32 tells apart all numbers of six significant digits.
        digits = positions * 10 ** (5 - np.floor(np.log10(np.abs(positions))))
        short = (np.abs(digits - np.round(digits)) < 1e-9) & (np.abs(positions) < 2**24)
    is_held = np.all((narrow == positions) | np.isnan(positions) | short)
    return {**columns, **dict(zip(AXES, narrow if is_held else positions, strict=True))}
