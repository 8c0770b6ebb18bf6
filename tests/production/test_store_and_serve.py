import os
import subprocess

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import voxelflow as vf
from tests.production import families, stored
from tests.production.processes import in_new_processes
from tests.support import BUILT, ROOT, run_python

SERVE = """
import pathlib, sys
import numpy as np, tensorflow as tf

tf.load_op_library(sys.argv[1])
for place in map(pathlib.Path, sys.argv[2:]):
    model, call = tf.saved_model.load(place / "saved_model"), np.load(place / "call.npz")
    leaves = [tf.constant(call[key]) for key in call if key != "output"]
    # The functions' leaves tell a dense form from a ragged one.
    spec = next(
        spec
        for (spec,), _ in (f.structured_input_signature for f in model.serve.concrete_functions)
        if [x.dtype for x in tf.nest.flatten(spec, True)] == [x.dtype for x in leaves]
    )
    output = model.serve(tf.nest.pack_sequence_as(spec, leaves, expand_composites=True))
    np.testing.assert_allclose(output, call["output"], rtol=1e-5, atol=1e-5)
    print(place.name)
assert "voxelflow" not in sys.modules
"""


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """What this version stores, then what each release stored."""
    stored.write(now := tmp_path_factory.mktemp("stored"))
    return [now, *sorted(ROOT.glob("tests/stored/*"))]


def test_keras_and_weights_files_reload_in_a_new_process(folders):
    in_new_processes(*((stored.check_keras_files, folder) for folder in folders))


def test_a_saved_model_needs_only_the_library(folders):
    places = [folder / name for folder in folders for name in families.FAMILIES]
    assert len(run_python(SERVE, vf.library_path(), *places).split()) == len(places)


@pytest.mark.skipif(not (ROOT / "WORKSPACE").exists(), reason="a wheel has no Bazel targets")
def test_a_server_can_link_the_ops_in(folders, rng):
    folder = folders[0] / "minkunet/saved_model"
    (graph,) = SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs
    signature = graph.signature_def["serving_default"]
    tensors = *signature.outputs.values(), *signature.inputs.values()
    points = np.stack(families.clouds(rng, [100]))
    served = subprocess.check_output(
        [BUILT / "linked_server", folder, *(tensor.name.removesuffix(":0") for tensor in tensors)],
        input=points.tobytes(),
        env={**os.environ, "LD_LIBRARY_PATH": tf.sysconfig.get_lib()},
    )
    expected = families.trained("minkunet")[0]((points, points))
    np.testing.assert_allclose(np.frombuffer(served, np.float32), np.ravel(expected), 1e-5, 1e-5)
