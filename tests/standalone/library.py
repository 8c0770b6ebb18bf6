"""Calls the ops with NumPy arrays, through a build that has no TensorFlow."""

import ctypes

import numpy as np

# NumPy has no bfloat16, so its bits travel under a type of their own.
BFLOAT16 = np.dtype([("bfloat16", np.uint16)])
_DTYPES = {
    1: np.float32,
    2: np.float64,
    3: np.int32,
    4: np.uint8,
    9: np.int64,
    10: np.bool_,
    14: BFLOAT16,
    19: np.float16,
    22: np.uint32,
    23: np.uint64,
}
_CODES = {np.dtype(dtype): code for code, dtype in _DTYPES.items()}
_INVALID_ARGUMENT, _RESOURCE_EXHAUSTED = 3, 8


def cast(array, dtype):
    """`array.astype(dtype)`, from or to BFLOAT16 too."""
    if array.dtype == BFLOAT16:
        array = (array["bfloat16"].astype(np.uint32) << 16).view(np.float32)
    if dtype == BFLOAT16:
        return (array.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16).view(BFLOAT16)
    return array.astype(dtype)


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("dtype", ctypes.c_int),
        ("rank", ctypes.c_int),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("data", ctypes.c_void_p),
    )


_Allocate = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.POINTER(_Tensor))


def _attribute_text(attributes):
    def words(value):
        return " ".join(str(int(x) if isinstance(x, bool) else x) for x in np.ravel(value).tolist())

    return "".join(f"{name}={words(value)}\n" for name, value in attributes.items()).encode()


class Library:
    """Inputs are positional arrays. Every attribute that the op reads is a keyword."""

    def __init__(self, path):
        self._library = ctypes.CDLL(str(path))
        self._library.voxelflow_ops.restype = ctypes.c_char_p
        lines = self._library.voxelflow_ops().decode().splitlines()
        self.ops = {name: inputs for name, *inputs in map(str.split, lines)}

    def new_output(self, shape, dtype):
        return np.empty(shape, dtype)

    def cpu(self, op, *inputs, **attributes):
        return self.run(op, inputs, attributes, threads=2)[0]

    def cuda(self, op, *inputs, **attributes):
        return self.run(op, inputs, attributes, threads=0)[0]

    def run(self, op, inputs, attributes, threads, repeats=0):
        """The outputs, and on CUDA (no threads) the mean milliseconds of `repeats` more runs."""
        assert len(inputs) == len(self.ops[op]), f"{op} takes {self.ops[op]}"
        inputs = [np.asarray(array, order="C") for array in inputs]
        tensors = (_Tensor * len(inputs))()
        for tensor, array in zip(tensors, inputs, strict=True):
            tensor.dtype, tensor.rank = _CODES[array.dtype], array.ndim
            tensor.shape, tensor.data = (
                (ctypes.c_int64 * array.ndim)(*array.shape),
                array.ctypes.data,
            )
        outputs = {}

        @_Allocate
        def allocate(index, tensor):
            try:
                outputs[index] = self.new_output(
                    tensor[0].shape[: tensor[0].rank], _DTYPES[tensor[0].dtype]
                )
            except (MemoryError, ValueError):
                return None
            return outputs[index].ctypes.data

        milliseconds, message = ctypes.c_double(), ctypes.c_char_p()
        code = self._library.voxelflow_run(
            *(op.encode(), _attribute_text(attributes), tensors, allocate, threads, repeats),
            *(ctypes.byref(milliseconds), ctypes.byref(message)),
        )
        if code:
            error = {_INVALID_ARGUMENT: ValueError, _RESOURCE_EXHAUSTED: MemoryError}
            raise error.get(code, RuntimeError)(message.value.decode())
        return [outputs[index] for index in range(len(outputs))], milliseconds.value
