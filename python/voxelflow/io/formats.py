"""One function a format. Each checks what its library lets pass, such as a missing tail."""

import codecs
import contextlib
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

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

_KITTI = (*AXES, "intensity")
_NUSCENES = (*_KITTI, "ring")


@contextlib.contextmanager
def _parsing(kind: str) -> Iterator[None]:
    """Libraries meet a damaged file with every kind of exception."""
    try:
        yield
    except OSError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise ValueError(f"it is truncated, or not valid {kind} ({cause})") from error


def _fields(records: Array) -> Columns:
    return {name: records[name] for name in records.dtype.names or ()}


def _read_tidied(path: Path, ascii_mark: bytes) -> bytes:
    """The text forms of PLY and PCD allow any white space, but their libraries do not."""
    data = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    if re.search(rb"(?:^|[\r\n])\s*" + ascii_mark, data[:4096]):
        lines = (b" ".join(line.split()) for line in data.splitlines())
        data = b"\n".join(filter(None, lines)) + b"\n"
    return data


def _ply_bytes(type_name: bytes) -> int:
    if bits := re.search(rb"\d+", type_name):
        return int(bits[0]) // 8
    return {b"char": 1, b"short": 2, b"double": 8}.get(type_name.removeprefix(b"u"), 4)


def _only_vertices(data: bytes) -> bytes:
    """Cuts the other elements out of a binary PLY: trimesh needs faces that are all of one size."""
    header, body = re.split(rb"end_header[ \r]*\n", data, maxsplit=1)
    preamble, *elements = re.split(rb"(?m)^(?=element\s)", header)
    if not re.search(rb"format\s+binary", preamble):
        return data
    order: Literal["big", "little"] = "big" if b"binary_big_endian" in preamble else "little"
    kept, end = b"", 0
    for element in elements:
        begin, (_, name, count) = end, element.split()[:3]
        properties = re.findall(rb"(?m)^property\s+(?:list\s+(\w+)\s+)?(\w+)", element)
        sizes = [(_ply_bytes(size) if size else 0, _ply_bytes(item)) for size, item in properties]
        if not any(prefix for prefix, _ in sizes):
            end += int(count) * sum(item for _, item in sizes)
        else:
            for _ in range(min(int(count), len(body) + 1)):
                for prefix, item in sizes:
                    items = int.from_bytes(body[end : end + prefix], order) if prefix else 1
                    end += prefix + items * item
        if name == b"vertex":
            kept = element + b"end_header\n" + body[begin:end]
    if end > len(body) or body[end:].strip():
        raise ValueError(f"the header describes {end} bytes of data, but there are {len(body)}")
    return preamble + kept


def read_ply(path: Path) -> Columns:
    ply = import_extra("trimesh.exchange.ply", "io")
    with _parsing("PLY"):
        data = _only_vertices(_read_tidied(path, rb"format\s+ascii"))
        loaded = ply.load_ply(io.BytesIO(data), fix_texture=False, skip_materials=True)
        elements = loaded["metadata"]["_ply_raw"]
        vertices = elements["vertex"]
    if vertices["length"] == 0:
        return {name: np.zeros(0, dtype) for name, dtype in vertices["properties"].items()}
    if not isinstance(vertices["data"], dict):
        return _fields(vertices["data"])
    for name, element in elements.items():
        for values in element.get("data", {}).values():
            check_count(element["length"], len(values), f"{name} rows")
    columns = vertices["data"]
    if len(columns) < len(vertices["properties"]) or any(
        values.dtype == object for values in columns.values()
    ):
        raise ValueError("it is truncated, or a vertex lacks a value")
    return {name: v[:, 0] if v.shape[1:] == (1,) else v for name, v in columns.items()}


def read_pcd(path: Path) -> Columns:
    pypcd4 = import_extra("pypcd4", "io")
    with _parsing("PCD"):
        cloud = pypcd4.PointCloud.from_fileobj(io.BytesIO(_read_tidied(path, rb"DATA\s+ascii")))
    records = np.atleast_1d(cloud.pc_data)
    check_count(cloud.metadata.points, len(records))
    # pypcd4 gives padding fields random names that start with "#".
    columns = {name: v for name, v in _fields(records).items() if not name.startswith("#")}
    for packed, channels in (("rgb", COLORS), ("rgba", (*COLORS, "alpha"))):
        if packed in columns and columns[packed].itemsize == 4:
            bits = columns.pop(packed).view(np.uint32)
            for name, shift in zip(channels, (16, 8, 0, 24), strict=False):
                columns[name] = (bits >> shift).astype(np.uint8)
    return columns


def read_las(path: Path) -> Columns:
    laspy = import_extra("laspy", "io")
    if path.suffix.lower() == ".laz":
        import_extra("lazrs", "io")
    with _parsing("LAS"), laspy.open(path) as reader:
        promised, las = reader.header.point_count, reader.read()
    check_count(promised, len(las.points))
    # X, Y and Z are the stored integers; x, y and z are scaled and offset.
    names = [name for name in las.point_format.dimension_names if name not in ("X", "Y", "Z")]
    return {name: np.asarray(las[name]) for name in (*AXES, *names)}


def read_obj(path: Path) -> Columns:
    """Takes the `v` lines alone: mesh loaders drop, repeat and reorder vertices to suit faces."""
    text = path.read_text("utf-8-sig", errors="replace").replace("\\\n", " ")
    rows = re.findall(r"^[ \t]*v(?:[ \t](.*))?$", text, re.MULTILINE)
    if not rows:
        raise ValueError("it has no vertices: no line starts with 'v'")
    last = text.rstrip().rpartition("\n")[2].split()
    if last[0] in ("v", "f") and len(last) < 4:
        raise ValueError(f"it is truncated: its last line is {' '.join(last)!r}")
    with _parsing("OBJ"):
        table = np.loadtxt(rows, ndmin=2)
    check_count(len(rows), len(table), "vertices")
    names = {4: (*AXES, "w"), 6: AXES + COLORS}.get(table.shape[1])
    return narrow_decimal_positions(name_columns(list(table.T), names))


def read_npy(path: Path, names: Names) -> Columns:
    with _parsing("NPY"), path.open("rb") as file:
        array = np.lib.format.read_array(file)
    if array.dtype.names and array.ndim == 1:
        return name_columns(list(_fields(array).values()), names or array.dtype.names)
    if array.ndim != 2 or (array.shape[0] == 3 and array.shape[1] > 64):
        raise ValueError(f"it must hold one row a point, [N,3] or wider, got {list(array.shape)}")
    return name_columns(list(array.T), names)


def _has_rings(values: Array) -> bool:
    """Whether every fifth value is a beam's number, which no run of KITTI's columns is."""
    rings = values[4::5]
    return len(rings) >= 32 and bool(rings.any() and np.isin(rings, np.arange(128)).all())


def read_bin(path: Path, names: Names) -> Columns:
    values = np.fromfile(path, "<f4")
    if names is None:
        is_nuscenes = path.name.lower().endswith(".pcd.bin") or _has_rings(values)
        names = _NUSCENES if is_nuscenes else _KITTI
    if (size := path.stat().st_size) % (4 * len(names)):
        raise ValueError(
            f"it is truncated, or has other columns: {size} bytes are not whole rows of float32 "
            f"{', '.join(names)}. Pass columns= for another layout"
        )
    return name_columns(list(values.reshape(-1, len(names)).T), names)
