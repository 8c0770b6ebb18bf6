import os

import hypothesis
import numpy as np
import pytest
import tensorflow as tf

from tests.support import EMULATED, SECOND_RUN

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=12 if SECOND_RUN else 30,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")
os.environ.setdefault("MPLBACKEND", "agg")
tf.config.experimental.enable_tensor_float_32_execution(False)

DEVICES = ["CPU", "GPU"] if tf.config.list_physical_devices("GPU") else ["CPU"]


@pytest.fixture(autouse=True, params=DEVICES if len(DEVICES) > 1 else None)
def device(request):
    """Where TensorFlow sees a GPU, every test runs on both devices."""
    with tf.device(getattr(request, "param", "CPU")):
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def pytest_collection_modifyitems(items):
    if EMULATED:
        items[:] = [item for item in items if not item.get_closest_marker("large")]
