import matplotlib.pyplot as plt
import numpy as np
import pytest
import tensorflow as tf

import voxelflow as vf
from tests.support import ragged

CLOUD = np.array([[0, 1, 5], [np.nan, 0, 0], [2, 3, 4]], np.float32)


@pytest.fixture
def ax():
    yield plt.figure().add_subplot()
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


def test_points_from_above_keep_their_colours_and_the_highest_is_on_top(ax):
    (drawn,) = vf.plot.points(CLOUD, [[7], [8], [9]], ax=ax).collections
    assert drawn.get_offsets().tolist() == [[2, 3], [0, 1]]
    assert drawn.get_array().tolist() == [9, 7]


def test_points_of_a_file_with_text_labels_or_eight_bit_colours(ax):
    cloud = vf.io.PointCloud(CLOUD, {"kind": np.array(["tree", "car", "road"])})
    vf.plot.points(cloud, cloud.attributes["kind"], ax=ax, s=3)
    labelled, coloured = vf.plot.points(cloud, [[255.0, 0, 0]] * 3, ax=ax).collections
    assert labelled.get_array().tolist() == [1, 2]
    assert coloured.get_facecolor().tolist() == [[1, 0, 0, 1]] * 2


def test_points_of_a_batch(ax):
    batch, labels = ragged([CLOUD[:0], CLOUD]), tf.ragged.constant([[], [7, 8, 9]])
    assert vf.plot.points(batch, labels, sample=1).collections[0].get_array().size == 2
    assert vf.plot.points(batch, "red").name == "3d"
    rgb = np.uint8([[[255, 0, 0]] * 3])
    drawn = vf.plot.points(CLOUD[None], rgb, ax=ax).collections[0]
    assert drawn.get_facecolor().tolist() == [[1, 0, 0, 1]] * 2


def test_voxels_are_boxes_in_the_world_without_their_shared_faces(ax):
    indices = [[1, 0, 0, 0], [0, 9, 9, 9], [1, -1, 0, 0]]
    grid = vf.Grid.from_indices(indices, batch_size=3, voxel_size=(2, 1, 1), origin=(10, 0, 0))
    x = vf.SparseTensor([7.0, 8, 9], grid)
    (boxes,) = vf.plot.voxels(x, x.values, sample=1).collections
    assert sorted(boxes.get_array()) == [7] * 5 + [9] * 5
    assert vf.plot.voxels(grid, "red", sample=1, ax=ax).dataLim.extents.tolist() == [8, 0, 12, 1]
    assert not vf.plot.voxels(grid, sample=2).collections


def test_bev_has_x_across_and_y_up(ax):
    features = np.zeros((1, 2, 3, 2))
    features[0, 0, 2] = 3, 4
    vf.plot.bev(features, ax=ax, lower=(10, 20, 0), cell_size=2, data_format="channels_last")
    (image,) = ax.images
    assert image.get_array().tolist() == [[0, 0, 5], [0, 0, 0]]
    assert (image.origin, list(image.get_extent())) == ("lower", [10, 16, 20, 24])
    first = tf.cast(features.transpose(0, 3, 1, 2), tf.bfloat16)
    assert vf.plot.bev(first, channel=1).images[0].get_array()[0, 2] == 4


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: vf.plot.points(CLOUD[:, :2]), "cloud must have shape"),
        (lambda: vf.plot.points(CLOUD, [1, 2]), r"color must have shape \[3\]"),
        (lambda: vf.plot.points(CLOUD[None], sample=1), "sample must lie in"),
        (lambda: vf.plot.voxels(CLOUD), "Grid or a SparseTensor"),
        (lambda: vf.plot.bev(np.ones(3)), "features must have"),
        (lambda: vf.plot.bev(np.ones((2, 3, 3)), channel=2), "channel must lie in"),
    ],
)
def test_bad_input(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()
