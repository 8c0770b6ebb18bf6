"""Ways to spoil a valid call of an op."""

import contextlib
import math

import numpy as np

from tests.standalone.library import cast

INT32, INT64 = np.iinfo(np.int32), np.iinfo(np.int64)
EXTREME_INTS = [0, 1, -1, -2, 2, 3, 33, 1000, 4097, 2**16, 2**21, 2**30, -(2**30), 2**30 + 1]
EXTREME_INTS += [INT32.max, INT32.max - 1, INT32.min, 2**31, 2**32, INT64.max, INT64.min]
EXTREME_SIZES = [4097, 2**21, 2**30 + 1, INT32.max, 2**31, 2**32 + 1]
EXTREME_FLOATS = [0.0, -0.0, -1.0, 1e-45, 1e-20, 2.0**31, -(2.0**31), 1e19, 3e38, -3e38, 1e308]
EXTREME_FLOATS += [np.nan, np.inf, -np.inf]
MOST_ELEMENTS = 200_000


def _pick(rng, choices):
    return choices[rng.integers(len(choices))]


def _extreme_element(rng, array):
    if array.dtype.kind in "iub":
        # One past the largest index in use is the likeliest to slip through.
        near = [int(array.max()) + 1, int(array.min()) - 1] if array.size else []
        value = _pick(rng, EXTREME_INTS + near * 5)
        if array.dtype == np.int64 and rng.random() < 0.2:
            # A grid's frame holds the bits of floats.
            return np.float64(_pick(rng, EXTREME_FLOATS)).view(np.int64)
        return np.array(value % 2**64, np.uint64).astype(array.dtype)
    with np.errstate(over="ignore"):
        return cast(np.array([_pick(rng, EXTREME_FLOATS)]), array.dtype)[0]


def _resized(array, axis, size):
    shape = (*array.shape[:axis], size, *array.shape[axis + 1 :])
    if math.prod(filter(None, shape)) > max(2 * array.size, MOST_ELEMENTS):
        return array
    if array.size == 0:
        return np.zeros(shape, array.dtype)
    return array.take(np.arange(size) % array.shape[axis], axis)


def spoil_elements(rng, array):
    array = array.copy()
    if array.size:
        count = _pick(rng, [1, 1, 2, array.size // 2, 4 * array.size])
        for _ in range(rng.integers(1, 3)):
            array.reshape(-1)[rng.integers(array.size, size=count)] = _extreme_element(rng, array)
    return array


def reorder_elements(rng, array):
    """Keeps every value in range, but breaks order and uniqueness."""
    flat = array.reshape(-1).copy()
    if flat.size:
        places = rng.integers(flat.size, size=_pick(rng, [2, flat.size]))
        flat[places] = flat[_pick(rng, [places[::-1], np.full_like(places, places[0])])]
    return flat.reshape(array.shape)


def move_columns(rng, array):
    """Keeps order and uniqueness, so that a grid stays valid up to the edge of the coordinates."""
    if not array.size or array.ndim == 0:
        return array
    moved = array.astype(np.int64)
    columns = moved[..., _pick(rng, [slice(1, None), slice(-1, None), slice(1, 2), slice(0, 1)])]
    columns *= _pick(rng, [1, 1, 2**10, 2**17, 2**27])
    edges = [2**30 - columns.max(initial=0), -(2**30) - columns.min(initial=0)]
    with np.errstate(over="ignore"):
        columns += _pick(rng, [0, *edges])
    return moved.astype(array.dtype)


def scale_elements(rng, array):
    if array.dtype.kind in "iub":
        return move_columns(rng, array)
    with np.errstate(all="ignore"):
        return cast(cast(array, np.float64) * 10.0 ** rng.integers(-40, 40), array.dtype)


def change_rank(rng, array):
    scalar = np.zeros((), array.dtype)
    return _pick(rng, [array.reshape(-1), array[None], array[..., None], scalar])


def change_size(rng, array):
    if array.ndim == 0:
        return array
    axis = rng.integers(array.ndim)
    size = array.shape[axis]
    if size and not array.size and rng.random() < 0.7:
        # An empty tensor's sizes cost nothing, and carry a grid's extent and batch size.
        shape = [*array.shape[:axis], _pick(rng, EXTREME_SIZES), *array.shape[axis + 1 :]]
        with contextlib.suppress(ValueError):
            return np.zeros(shape, array.dtype)
    return _resized(array, axis, _pick(rng, [0, 1, max(size - 1, 0), size + 1]))


def resize_everywhere(rng, inputs):
    """Changes every dimension of one size alike, so that the shapes still agree."""
    old = _pick(rng, [size for array in inputs for size in array.shape] or [0])
    new = _pick(rng, [0, 0, 1, max(old - 1, 0), old + 1, 17, 65])
    for index, array in enumerate(inputs):
        for axis in np.flatnonzero(np.equal(array.shape, old)):
            inputs[index] = _resized(inputs[index], axis, new)


def spoil_attribute(rng, value):
    if isinstance(value, (list, tuple, np.ndarray)):
        items = np.asarray(value).tolist() or [0]
        if rng.random() < 0.15:
            return _pick(rng, [[], items[:-1], items + items[:1]])
        spoiled, place = spoil_attribute(rng, items[0]), rng.integers(len(items) + 1)
        return [spoiled if place in (i, len(items)) else item for i, item in enumerate(items)]
    if isinstance(value, (bool, np.bool_)):
        return not value
    if isinstance(value, str):
        return _pick(rng, ["", "other"])
    return _pick(rng, EXTREME_FLOATS if isinstance(value, (float, np.floating)) else EXTREME_INTS)


# Wrong contents reach deeper than wrong shapes, so they come more often.
_ON_ONE_INPUT = [*[spoil_elements] * 4, reorder_elements, scale_elements, change_rank, change_size]


def mutate(rng, inputs, attributes):
    inputs, attributes = list(inputs), dict(attributes)
    # TensorFlow checks the types, whose attributes are capitals, before an op sees them.
    names = sorted(name for name in attributes if name.islower())
    for _ in range(_pick(rng, [1, 1, 1, 2, 3])):
        draw = rng.random()
        if draw < 0.25 and names:
            name = _pick(rng, names)
            attributes[name] = spoil_attribute(rng, attributes[name])
        elif draw > 0.85:
            resize_everywhere(rng, inputs)
        else:
            index = rng.integers(len(inputs))
            inputs[index] = _pick(rng, _ON_ONE_INPUT)(rng, inputs[index])
    return inputs, attributes
