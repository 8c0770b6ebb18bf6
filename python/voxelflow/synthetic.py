"""Generated shapes, LiDAR scans and cameras, for trying things without a data set."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

__all__ = ["STREET_CLASSES", "Scan", "camera_rig", "street_scan", "surface"]

Array: TypeAlias = NDArray[Any]

STREET_CLASSES = ("road", "sidewalk", "building", "car", "pole", "vegetation")
_SENSOR_HEIGHT = 1.7
_MAX_RANGE = 70.0


class Scan(NamedTuple):
    points: Array
    """float32 `[N,3]`, in metres from the sensor."""
    intensity: Array
    """float32 `[N,1]`. It is noise, so that a model must learn from geometry."""
    labels: Array
    """int32 `[N]`, indices into `STREET_CLASSES`."""


def surface(count: int, seed: int = 0) -> Array:
    """float32 `[count,3]` points on a twisted, wavy ring about 2 wide. Each seed is another ring.

    >>> vf.synthetic.surface(2048).shape
    (2048, 3)
    """
    rng = np.random.default_rng(seed)
    waves, phase, thickness = rng.integers(2, 5), rng.uniform(0, 2 * np.pi), rng.uniform(0.15, 0.3)
    around, across = rng.uniform(0, 2 * np.pi, (2, count))
    tube = thickness * (1 + 0.3 * np.cos(waves * around + phase))
    radius = 0.7 + tube * np.cos(across)
    height = tube * np.sin(across) + 0.2 * np.sin(waves * around + phase)
    points = np.stack([radius * np.cos(around), radius * np.sin(around), height], axis=1)
    return points.astype(np.float32)


def camera_rig(image_size: tuple[int, int], seed: int = 0) -> tuple[Array, Array]:
    """Six cameras around a car's roof, each a degree or so askew. The ego's origin is on the road.

    Returns float32 `intrinsics` `[6,3,3]` and `camera_to_ego` `[6,4,4]`.

    >>> [array.shape for array in vf.synthetic.camera_rig((128, 352))]
    [(6, 3, 3), (6, 4, 4)]
    """
    rng = np.random.default_rng(seed)
    height, width = image_size
    intrinsics, camera_to_ego = np.zeros((6, 3, 3), np.float32), np.zeros((6, 4, 4), np.float32)
    for camera, degrees in enumerate((0, -55, -110, 180, 110, 55)):
        focal = (0.5 if degrees == 180 else 0.8) * width
        intrinsics[camera] = np.array([[focal, 0, width / 2], [0, focal, 0.3 * height], [0, 0, 1]])
        heading = np.array([np.cos(np.radians(degrees)), np.sin(np.radians(degrees)), 0])
        forward, down = np.array([heading, [0, 0, -1]]) + rng.normal(0, 0.012, (2, 3))
        right = np.cross(down, forward)
        axes = np.stack([right, np.cross(forward, right), forward], axis=1)
        camera_to_ego[camera, :3, :3] = axes / np.linalg.norm(axes, axis=0)
        camera_to_ego[camera, :, 3] = [*(0.6 * heading[:2]), _SENSOR_HEIGHT - 0.15, 1]
    return intrinsics, camera_to_ego


def street_scan(seed: int = 0, beams: int = 64, columns: int = 2048) -> Scan:
    """One turn of a spinning LiDAR in a random street. Rays that hit nothing give no point.

    >>> scan = vf.synthetic.street_scan(beams=16, columns=256)
    >>> scan.points.shape == (len(scan.labels), 3)
    True
    """
    rng = np.random.default_rng(seed)
    pitch, yaw = np.meshgrid(
        np.radians(np.linspace(3.1, -24, beams)),
        np.linspace(-np.pi, np.pi, columns, endpoint=False) + 1e-4,
        indexing="ij",
    )
    rays = np.stack([np.cos(pitch) * np.cos(yaw), np.cos(pitch) * np.sin(yaw), np.sin(pitch)])
    rays = rays.reshape(3, -1).astype(np.float32)
    ranges = np.full(rays.shape[1], _MAX_RANGE)
    labels = np.zeros(rays.shape[1], np.int32)
    for name, low, high in _street_boxes(rng):
        entry, leave = _crossing(rays, low, high)
        if name == "vegetation":
            entry = entry + rng.exponential(0.5, entry.shape)  # Rays reach into foliage.
        hit = (entry > 0) & (entry < leave) & (entry < ranges)
        ranges[hit], labels[hit] = entry[hit], STREET_CLASSES.index(name)
    kept = ranges < _MAX_RANGE
    points = (rays * (ranges + rng.normal(0, 0.015, ranges.shape))).T[kept]
    intensity = rng.random((len(points), 1), np.float32)
    return Scan(np.ascontiguousarray(points, np.float32), intensity, labels[kept])


def _crossing(rays: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """The ranges at which rays from the sensor enter and leave a box."""
    sensor = np.array([0, 0, _SENSOR_HEIGHT])
    near, far = ((corner - sensor).astype(np.float32)[:, None] / rays for corner in (low, high))
    return np.minimum(near, far).max(axis=0), np.maximum(near, far).min(axis=0)


def _street_boxes(rng: np.random.Generator) -> list[tuple[str, Array, Array]]:
    boxes = []

    def add(name: str, x: float, y: float, base: float, size: tuple[float, float, float]) -> None:
        low = np.array([x - size[0] / 2, y - size[1] / 2, base])
        boxes.append((name, low, low + size))

    add("road", 0, 0, -1, (200, 200, 1))
    for side in (-1, 1):
        kerb = rng.uniform(4.5, 7)
        add("sidewalk", 0, side * (kerb + 20), 0, (200, 40, 0.18))
        for x in range(-54, 55, 18):
            size = (rng.uniform(11, 17), 10, rng.uniform(5, 12))
            add("building", x, side * (kerb + rng.uniform(9, 13)), 0, size)
        for x in rng.choice(np.arange(-30, 31, 6), 4, replace=False):
            add("car", x, side * (kerb - 1.3), 0.25, (rng.uniform(3.8, 4.8), 1.8, 0.7))
            add("car", x, side * (kerb - 1.3), 0.95, (2.2, 1.6, 0.55))
        for x in rng.uniform(-25, 25, 4):
            add("pole", x, side * (kerb + 0.6), 0, (0.25, 0.25, 6))
        for x in rng.uniform(-30, 30, 3):
            size = (rng.uniform(2, 5), 2, rng.uniform(1.2, 3))
            add("vegetation", x, side * (kerb + rng.uniform(2.5, 3.5)), 0.2, size)
    return boxes
