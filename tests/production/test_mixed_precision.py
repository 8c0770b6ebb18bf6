import keras
import numpy as np
import pytest
import tensorflow as tf

import voxelflow as vf
from tests.production import families


@pytest.fixture(params=["mixed_bfloat16", "mixed_float16"])
def policy(request):
    yield request.param
    keras.config.set_dtype_policy("float32")


@pytest.mark.parametrize("name", families.FAMILIES)
def test_training_ends_where_float32_does(name, policy):
    expected = families.trained(name)[1]
    model, losses = families.trained(name, policy)
    assert {variable.dtype for variable in model.trainable_variables} == {"float32"}
    is_scaled = isinstance(model.optimizer, keras.optimizers.LossScaleOptimizer)
    assert is_scaled == (policy == "mixed_float16")
    # Loss scaling skips steps until the scale fits; those do not count.
    steps = int((model.optimizer.inner_optimizer if is_scaled else model.optimizer).iterations)
    assert steps > families.STEPS - 5
    gain = expected[0] - expected[-1]
    assert gain > 0.2 * expected[0]
    assert abs(losses[-1] - expected[steps - 1]) < 0.01 * gain


class Voxels(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.voxelize = vf.layers.Voxelize(0.05)

    def call(self, points):
        return self.voxelize([points, points]).indices


def test_a_subclassed_model_cannot_round_positions_silently(policy):
    keras.config.set_dtype_policy(policy)
    points = np.float32([[[70.01, 0, 0], [70.07, 0, 0]]])
    with pytest.raises(ValueError, match="autocast=False"):
        Voxels()(points)
    assert Voxels(autocast=False)(points)[:, 1].numpy().tolist() == [1400, 1401]


class Wrapper(keras.Model):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def call(self, inputs):
        return self.inner(inputs)


@pytest.mark.filterwarnings("ignore:.*unbuilt state")
@pytest.mark.parametrize("name", ["minkunet", "second", "lift_splat"])
def test_a_traced_model_refuses_positions_that_its_wrapper_rounded(name, policy):
    """Lift-Splat is a Functional model, which casts them back to float32."""
    keras.config.set_dtype_policy(policy)
    model = Wrapper(families.FAMILIES[name].build())
    with pytest.raises(ValueError, match="autocast=False"):
        model.predict_on_batch(families.batch(name, [5, 3])[0])


def test_map_coordinates_cannot_become_float32_silently():
    points = np.array([[[4.9e6 + 0.01, 0, 0], [4.9e6 + 0.07, 0, 0]]])
    with pytest.raises(tf.errors.InvalidArgumentError, match="float64"):
        Voxels()(points)
    assert len(Voxels(autocast=False)(points)) == 2
