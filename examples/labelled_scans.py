"""Reads labelled scans for segment_scan.py: SemanticKITTI, NumPy pairs, and classified LAS."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import voxelflow as vf

UNLABELLED = -1
POINTS_A_GROUND_CELL = 1500

# SemanticKITTI's 19 classes in the order of their training ids, each with its ids in .label files.
KITTI_CLASSES = {
    "car": (10, 252),
    "bicycle": (11,),
    "motorcycle": (15,),
    "truck": (18, 258),
    "other vehicle": (13, 16, 20, 256, 257, 259),
    "person": (30, 254),
    "bicyclist": (31, 253),
    "motorcyclist": (32, 255),
    "road": (40, 60),
    "parking": (44,),
    "sidewalk": (48,),
    "other ground": (49,),
    "building": (50,),
    "fence": (51,),
    "vegetation": (70,),
    "trunk": (71,),
    "terrain": (72,),
    "pole": (80,),
    "traffic sign": (81,),
}
KITTI_NAMES = dict(enumerate(KITTI_CLASSES, 1))
LAS_NAMES = {
    1: "unassigned",
    2: "ground",
    3: "low vegetation",
    4: "medium vegetation",
    5: "high vegetation",
    6: "building",
    7: "noise",
    9: "water",
}


class LabelledScan(NamedTuple):
    points: NDArray[Any]
    """`[N,3]`, as the file has them: map coordinates stay float64."""
    features: NDArray[np.float32]
    labels: NDArray[np.int32]
    """Indices into `classes`, or `UNLABELLED`."""
    classes: list[str]


def read_labelled(path: Path) -> LabelledScan:
    points, attributes = vf.io.read_points(path)
    ids, names = _class_ids(path, attributes)
    if ids.shape != (len(points),):
        raise ValueError(f"{path} has {len(points)} points, but {ids.size} labels")
    finite = np.isfinite(points).all(axis=1)
    used = np.unique(ids[finite & (ids > 0)])
    if len(used) < 2:
        raise _no_labels(path)
    labels = np.where(ids > 0, np.searchsorted(used, ids), UNLABELLED).astype(np.int32)

    points, labels = points[finite], labels[finite]
    measured = ("intensity", "return_number", "number_of_returns")
    columns = [attributes[name][finite] for name in measured if name in attributes]
    features = np.nan_to_num(np.stack([_heights(points), *columns], axis=1).astype(np.float64))
    features = (features - features.mean(axis=0)) / np.maximum(features.std(axis=0), 1e-9)
    # A constant channel lets the first convolution see which voxels exist.
    features = np.c_[features, np.ones(len(features))].astype(np.float32)
    classes = [names.get(number, f"class {number}") for number in used.tolist()]
    return LabelledScan(points, features, labels, classes)


def _heights(points: NDArray[Any]) -> NDArray[Any]:
    """Each point's height over the low points around it, since the ground is seldom level."""
    flat = (points - points.min(axis=0)) * [1, 1, 0]
    size = flat.max() * np.sqrt(POINTS_A_GROUND_CELL / len(points)) or 1
    _, _, cells, counts = map(np.asarray, vf.sparse_quantize(flat, size))
    by_cell = points[np.lexsort((points[:, 2], cells)), 2]
    ground = by_cell[np.cumsum(counts) - counts + counts // 50]
    return np.arcsinh(points[:, 2] - ground[cells])


def _class_ids(path: Path, attributes: dict[str, Any]) -> tuple[NDArray[Any], dict[int, str]]:
    """Each point's class id, where 0 is none, and the names of the ids."""
    if "classification" in attributes:
        return attributes["classification"].astype(int), LAS_NAMES
    if path.name.endswith("points.npy"):
        beside = path.with_name(path.name.removesuffix("points.npy") + "labels.npy")
        if beside.exists():
            return np.load(beside).astype(int).ravel(), KITTI_NAMES
    for folder in (path.parent, path.resolve().parent.parent / "labels"):
        if (beside := folder / f"{path.stem}.label").exists():
            training_ids = np.zeros(2**16, int)
            for number, raw_ids in enumerate(KITTI_CLASSES.values(), 1):
                training_ids[list(raw_ids)] = number
            return training_ids[np.fromfile(beside, "<u4") & 0xFFFF], KITTI_NAMES
    raise _no_labels(path)


def _no_labels(path: Path) -> ValueError:
    return ValueError(
        f"{path} has no labels of two or more classes. Segmentation needs a SemanticKITTI .bin "
        "with its .label, a *points.npy with its *labels.npy, or a classified LAS or LAZ file.\n"
        f"For a cloud without labels, try: python examples/chamfer_fit.py {path}"
    )
