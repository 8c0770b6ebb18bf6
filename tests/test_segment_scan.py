import importlib
import re
import sys

import laspy
import numpy as np
import pytest

import voxelflow as vf
from tests.support import ROOT, data_file


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    return importlib.import_module("segment_scan")


def run(example, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["segment_scan.py", *map(str, arguments)])
    example.main()


def test_it_beats_the_majority_class_on_a_las_file_in_map_coordinates(
    example, monkeypatch, capsys, tmp_path
):
    points, _, labels = vf.synthetic.street_scan(beams=24, columns=200)
    las = laspy.create(point_format=0)
    las.header.offsets, las.header.scales = [6e5, 4.9e6, 0], [1e-3] * 3
    las.xyz = points + np.array([6e5, 4.9e6, 0])
    las.classification = np.where(labels < 2, 2, 6)
    las.write(tmp_path / "street.las")
    picture = tmp_path / "picture.png"
    run(example, monkeypatch, tmp_path / "street.las", "--epochs", 1, "--output", picture)
    ours, majority = map(float, re.findall(r"accuracy ([\d.]+)%", capsys.readouterr().out))
    assert ours > max(majority, 90) and picture.stat().st_size > 10_000


def test_a_scan_without_labels_points_to_the_other_example(example, monkeypatch, tmp_path):
    np.ones((5, 4), np.float32).tofile(tmp_path / "scan.bin")
    with pytest.raises(SystemExit, match=r"has no labels(.|\n)*examples/chamfer_fit.py"):
        run(example, monkeypatch, tmp_path / "scan.bin")
    np.full(4, 40, np.uint32).tofile(tmp_path / "scan.label")
    with pytest.raises(SystemExit, match="5 points, but 4 labels"):
        run(example, monkeypatch, tmp_path / "scan.bin")


@pytest.mark.parametrize(
    ("name", "a_class", "its_points"),
    [
        ("lidar/semantickitti_seq00_000000.bin", "road", 34228 + 1053),
        ("lidar/semantickitti_subsampled_000700_points.npy", "building", 13256),
        ("formats/las14_six_classes.las", "ground", 9808),
    ],
)
def test_real_labels_are_read(example, name, a_class, its_points):
    scan = example.read_labelled(data_file(name))
    assert np.sum(scan.labels == scan.classes.index(a_class)) == its_points
