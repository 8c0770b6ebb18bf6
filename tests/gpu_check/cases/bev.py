import numpy as np

from tests.standalone.library import BFLOAT16, cast

# The features' type, the positions' type, the channels and the layout.
VARIANTS = (
    (np.float32, np.float32, 36, "channels_first"),
    (np.float64, np.float64, 3, "channels_last"),
    (np.float16, np.int32, 8, "channels_last"),
    (BFLOAT16, np.int64, 17, "channels_first"),
)


def run(compare):
    rng = np.random.default_rng(0)
    for mode in ("pool", "align"):
        for index, variant in enumerate(VARIANTS):
            check_splats(compare, rng, mode, (2, 2, 3, 3, 6), 1 + index % 2, (5, 7, 2), *variant)
        # Crowded cells and long rays; then no points.
        check_splats(compare, rng, mode, (1, 1, 2000, 1, 2), 1, (1, 2, 1), *VARIANTS[1])
        check_splats(compare, rng, mode, (2, 1, 0, 2, 2), 2, (2, 2, 1), *VARIANTS[0])
    for dtype in (np.float32, np.float64):
        shapes = ((3, 3), (4, 4), (3, 3))
        matrices = [np.eye(n) + rng.normal(0, 0.1, (2, 3, n, m)) for n, m in shapes]
        calibration = [x.astype(dtype) for x in (*matrices, rng.normal(size=(2, 3, 3)))]
        vectors = [rng.uniform(1, 2, n) for n in (5, 4, 7, 3, 3)]
        compare("VoxelflowFrustumGeometry", *calibration, *vectors, ulps=64)


def check_splats(compare, rng, mode, frustum, rigs, size, dtype, geom_dtype, channels, layout):
    batch, cameras, _, height, width = frustum
    geom = rng.uniform(-1.2, np.add(size, 0.5)[[1, 0, 2]], (rigs, *frustum[1:], 3))
    geom = geom.astype(geom_dtype)
    if geom.dtype.kind == "f":
        geom.flat[:4] = np.nan, np.inf, 0, -np.inf
    image = (channels, height, width) if layout == "channels_first" else (height, width, channels)
    volume, *factors = (
        cast(rng.normal(size=shape), dtype)
        for shape in ((*frustum, channels), frustum, (batch, cameras, *image))
    )
    grid = dict(zip(("bev_h", "bev_w", "bev_d"), size, strict=True))
    rule = {"rounding": "trunc" if rigs == 1 else "floor"} if mode == "pool" else {"center": 0.25}
    common = {**grid, "data_format": layout, "ulps": 2 if volume.itemsize == 2 else 32}
    compare(f"VoxelflowVoxel{mode.title()}", volume, geom, **common, **rule)
    compare(f"VoxelflowVoxel{mode.title()}Fast", *factors, geom, **common, **rule)
    precise = geom_dtype == np.float64
    plan = compare("VoxelflowBevPlan", geom, **grid, mode=mode, precise=precise, **rule)
    (bev,) = compare("VoxelflowBevSplat", volume, *plan, mode=mode, **common)
    compare("VoxelflowBevSplatGrad", bev, *plan, mode=mode, **common)
    compare("VoxelflowBevSplatFast", *factors, *plan, mode=mode, **common)
    compare("VoxelflowBevSplatFastGrad", bev, *factors, *plan, mode=mode, **common)
