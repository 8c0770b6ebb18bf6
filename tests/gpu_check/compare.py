"""What a module in cases/ is given: it runs an op on both devices, and compares."""

import numpy as np

from tests.standalone.library import BFLOAT16, cast

ABSENT = np.zeros(0, np.int64)
"""No lengths, or no row splits."""


def _epsilon(dtype):
    return 2.0**-7 if dtype == BFLOAT16 else np.finfo(dtype).eps


def require_close(got, want, ulps, where):
    """Floats may differ by `ulps` of the tensor's largest value; integers must be equal."""
    assert (got.shape, got.dtype) == (want.shape, want.dtype), where
    if want.dtype.kind in "iub":
        np.testing.assert_array_equal(got, want, where)
        return
    exact = cast(want, np.float64)
    tolerance = ulps * _epsilon(want.dtype) * np.abs(exact[np.isfinite(exact)]).max(initial=0)
    np.testing.assert_allclose(cast(got, np.float64), exact, 0, tolerance, err_msg=where)


class Comparison:
    def __init__(self, library):
        self.library = library
        self.compared = set()
        self.calls = 0

    def __call__(self, op, *inputs, ulps=0, **attributes):
        """Returns the CPU's outputs."""
        expected = self.library.cpu(op, *inputs, **attributes)
        first, second = (self.library.cuda(op, *inputs, **attributes) for _ in range(2))
        for index, (want, got, again) in enumerate(zip(expected, first, second, strict=True)):
            where = f"output {index} of {op} on {[np.shape(x) for x in inputs]}, {attributes}"
            assert got.tobytes() == again.tobytes(), f"{where} changes from run to run"
            require_close(got, want, ulps, where)
        self.compared.add(op)
        self.calls += 1
        return expected

    def refused(self, op, *inputs, **attributes):
        """Both devices must refuse the call, in the same words."""
        messages = []
        for run in (self.library.cpu, self.library.cuda):
            try:
                run(op, *inputs, **attributes)
            except ValueError as error:
                messages.append(str(error))
        assert len(messages) == 2 and messages[0] == messages[1], f"{op}: {messages}"
