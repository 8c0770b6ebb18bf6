"""Text tables. This finds the separator, the header and the rows; pandas parses them."""

import csv
import io
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from voxelflow._extras import import_extra
from voxelflow.io.columns import (
    AXES,
    COLORS,
    Array,
    Columns,
    Names,
    check_count,
    name_columns,
    narrow_decimal_positions,
)

# A tie goes to the first. The space stands for any run of white space.
_SEPARATORS = "\t;|, "
_BLANK = _SEPARATORS + '"'
# A spreadsheet's errors, such as #N/A and #DIV/0!, are cells.
_COMMENT = re.compile(r"\s*(//|#(?!N/A|[A-Z/0]+[!?]))")
_NUMBER = re.compile(r"[-+]?((\d+([.,]\d+|\.)?|\.\d+)(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
_UNIT = re.compile(r"\s*(\([^)]*\)|\[[^]]*\])")
_UNITS_ROW = re.compile(r"\W*((mm|cm|m|km|ft|met(re|er)s|feet)\W+){2}\D*", re.IGNORECASE)
_MAP_AXES = {"easting": "x", "northing": "y", "elevation": "z"}
_PTS_COLUMNS = {4: (*AXES, "intensity"), 6: AXES + COLORS, 7: (*AXES, "intensity", *COLORS)}


class _Line(NamedTuple):
    number: int
    text: str

    def __str__(self) -> str:
        return f"line {self.number} ({self.text.strip()[:80]!r})"

    @property
    def is_comment(self) -> bool:
        return bool(_COMMENT.match(self.text))

    @property
    def point_count(self) -> int | None:
        text = self.text.strip(_BLANK)
        return int(text) if text.isdecimal() else None


def _split(text: str, separator: str) -> list[str]:
    if separator == " ":
        text = " ".join(text.split())
    fields = next(csv.reader([text[:65536]], delimiter=separator, skipinitialspace=True))
    return [field.strip() for field in fields]


def _count_fields(text: str, separator: str) -> int:
    return sum(map(bool, _split(text, separator)))


def _count_numbers(text: str, separator: str) -> int:
    return sum(bool(_NUMBER.fullmatch(field)) for field in _split(text, separator))


def _separator_of(text: str) -> str:
    """Spaces and commas can stand inside numbers too, so they come last."""
    for separator in "\t;|," if "." in text else "\t;|":
        if _count_fields(text, separator) >= 3:
            return separator
    return max(_SEPARATORS, key=lambda separator: _count_numbers(text, separator))


def _is_row(line: _Line) -> bool:
    """A damaged row must count too: taken for a title, it would vanish."""
    if line.is_comment or line.point_count is not None:
        return False
    return any(
        _count_numbers(line.text, separator) > min(2, _count_fields(line.text, separator) / 2)
        for separator in _SEPARATORS
    )


def _names_in(line: _Line, separator: str) -> list[str]:
    text = _UNIT.sub("", line.text.lstrip("#/ ")).lower()
    names = _split(text, separator)
    return names if set(AXES) & set(names) else [_MAP_AXES.get(name, name) for name in names]


def _find_header(lines: list[_Line], first_row: str) -> tuple[int, list[str]] | None:
    """The last line above the first run of rows that names x, y and z."""
    separator = _separator_of(first_row)
    width = len(_split(first_row, separator))
    header, rows = None, 0
    for index, line in enumerate(lines):
        rows = rows + 1 if _is_row(line) else 0
        if rows > (0 if header else 1):
            break
        for names in (_names_in(line, mark) for mark in separator + _SEPARATORS):
            if set(AXES) <= set(names) and not (line.is_comment and len(names) != width):
                header = index, names
                break
    return header


def _parse(rows: list[_Line], separator: str) -> Any:
    pandas = import_extra("pandas", "io")
    body = "\n".join(row.text for row in rows)
    has_decimal_commas = not re.search(r"\d\.\d", body) and any(
        "," in field for field in (_split(rows[0].text, ",") if separator == "," else [body])
    )
    try:
        return pandas.read_csv(
            io.StringIO(body),
            sep=r"\s+" if separator == " " else separator,
            decimal="," if has_decimal_commas else ".",
            header=None,
            skipinitialspace=True,
            # Only an empty cell is missing; "nan" is a point that is not finite.
            keep_default_na=False,
            na_values=[""],
            low_memory=False,
        )
    except pandas.errors.ParserError:
        _check_widths(rows, separator, len(_split(rows[0].text, separator)))
        raise


def _check_widths(rows: list[_Line], separator: str, width: int) -> None:
    for row in rows:
        if (found := len(_split(row.text, separator))) != width:
            cause = "it is truncated, or " if found < width else ""
            raise ValueError(f"{cause}{row} has {found} columns where {width} are expected")


def _as_numbers(column: Any) -> Array:
    """Text stays text, unless all of it is numbers that pandas did not take, such as "nan"."""
    values: Array = column.to_numpy()
    if values.dtype != object:
        return values
    try:
        return values.astype(np.float64)
    except ValueError:
        return np.char.strip(column.fillna("").to_numpy(str))


def _check_axis(axis: str, values: Array, missing: Array, rows: list[_Line]) -> None:
    if missing.any():
        raise ValueError(f"{rows[missing.argmax()]} has no {axis}")
    if values.dtype.kind not in "fiu":
        texts = [str(value) for value in values]
        odd = [i for i, text in enumerate(texts) if not _NUMBER.fullmatch(text)]
        index = (odd or [i for i, text in enumerate(texts) if "," in text] or [0])[0]
        raise ValueError(
            f"{axis} must be a plain number, with one decimal mark throughout the file, but is "
            f"{texts[index]!r} in {rows[index]}"
        )


def _names_without_header(
    path: Path, arrays: list[Array], titles: list[_Line], separator: str
) -> Names:
    """x, y and z come first, unless there is a sign that they do not."""
    advice = "Name the columns x, y and z in a header, or pass columns="
    for line in titles:
        is_as_wide = sum(map(bool, _names_in(line, separator))) >= len(arrays)
        is_prose = separator == " " and (
            len(arrays) == 3 or len(_names_in(line, separator)) > len(arrays)
        )
        if is_as_wide and not is_prose and not (line.is_comment and len(arrays) == 3):
            raise ValueError(f"{line} looks like a header, but has no x, y and z. {advice}")
    first = arrays[0]
    is_counter = first.dtype.kind == "i" and len(first) > 2 and np.all(np.diff(first) == 1)
    if is_counter and len(arrays) > 3 and all(array.dtype.kind == "f" for array in arrays[1:4]):
        raise ValueError(f"its first column looks like point numbers. {advice}")
    return _PTS_COLUMNS.get(len(arrays)) if path.suffix.lower() == ".pts" else None


def read_table(path: Path, names: Names) -> Columns:
    texts = path.read_text("utf-8-sig").split("\n")
    lines = [_Line(n, text) for n, text in enumerate(texts, 1) if text.strip().strip(_BLANK)]
    start = next((index for index, line in enumerate(lines) if _is_row(line)), len(lines))
    header = _find_header(lines, lines[start].text if lines[start:] else "0,0,0")
    if header:
        start = header[0] + 1
        names = names or header[1]
        if lines[start:] and _UNITS_ROW.fullmatch(lines[start].text):
            start += 1
    titles, rows = lines[:start], [line for line in lines[start:] if not line.is_comment]
    # A count may stand above the rows, and in PTS above each scan's.
    reach = len(rows) if path.suffix.lower() == ".pts" else 1
    counts = [line.point_count for line in titles + rows[:reach] if line.point_count is not None]
    rows[:reach] = [line for line in rows[:reach] if line.point_count is None]
    if counts:
        check_count(sum(counts), len(rows))
    if not rows:
        if not header and not counts:
            raise ValueError("no line holds three numbers")
        return name_columns([np.zeros(0, np.float32)] * len(names or AXES), names)

    if not any(map(str.isdigit, rows[0].text)) and not _is_row(rows[0]):
        raise ValueError(f"{rows[0]} should be the first point, but lacks its numbers")
    separator = _separator_of(rows[0].text)
    table = _parse(rows, separator)
    check_count(len(rows), len(table), "rows, unless a quote is left open")
    missing = table.isna().to_numpy()
    # A separator may end each line, and the header.
    width = table.shape[1]
    while width > len(names or ()) and missing[:, width - 1].all():
        width -= 1
    while names and len(names) > width and not names[-1]:
        names = names[:-1]
    gaps = np.flatnonzero(missing[:, :width].any(axis=1))
    _check_widths([rows[index] for index in gaps], separator, table.shape[1])

    arrays = [_as_numbers(table[index]) for index in range(width)]
    names = names or _names_without_header(path, arrays, titles, separator)
    columns = name_columns(arrays, names)
    for index, name in enumerate(list(columns)):
        if name in AXES:
            _check_axis(name, columns[name], missing[:, index], rows)
        elif name == f"column_{index}" and missing[:, index].all():
            del columns[name]
    return narrow_decimal_positions(columns)
