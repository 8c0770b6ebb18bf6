"""The valid calls that the fuzzer spoils: those of the GPU check."""

import collections
import types

import numpy as np

from tests.gpu_check.__main__ import run_modules
from tests.standalone.library import Library

SMALL_BYTES = 100_000


class _Recorder:
    """Stands in for the GPU check's `Comparison`."""

    def __init__(self, library):
        # A sanitized build has no CUDA kernels.
        self.library = types.SimpleNamespace(cpu=library.cpu, cuda=library.cpu)
        self.recorded = collections.defaultdict(list)

    def __call__(self, op, *inputs, ulps=0, **attributes):
        self.recorded[op].append(([np.asarray(x) for x in inputs], attributes))
        return self.library.cpu(op, *inputs, **attributes)

    def refused(self, *_, **__):
        pass


def size_of(call):
    return sum(array.nbytes for array in call[0])


def small_calls(path):
    """A list of `(inputs, attributes)` for each op."""
    library = Library(path)
    recorder = _Recorder(library)
    assert not run_modules("cases", [], recorder)
    assert recorder.recorded.keys() == library.ops.keys(), "an op has no case in the GPU check"
    return {
        op: [call for call in calls if size_of(call) < SMALL_BYTES] or [min(calls, key=size_of)]
        for op, calls in recorder.recorded.items()
    }
