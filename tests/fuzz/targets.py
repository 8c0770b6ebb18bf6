"""What the fuzzer calls. A target returns whether the call gave a result, and raises on a fault."""

import math

import numpy as np

from tests.standalone.library import BFLOAT16, Library

MEGABYTES_AN_ALLOCATION = 64


class Kernels(Library):
    """The CPU kernels. A result must be written whole, with the same bits on 1 and 3 threads."""

    def new_output(self, shape, dtype):
        if math.prod(shape) * np.dtype(dtype).itemsize > MEGABYTES_AN_ALLOCATION << 20:
            raise MemoryError
        output = np.empty(shape, dtype)
        output.reshape(-1).view(np.uint8).fill(self.garbage)
        return output

    def attempt(self, op, inputs, attributes, threads):
        self.garbage = threads
        # A copy ends where its allocation does, so a sanitizer sees the first read past it.
        copies = [array.copy() for array in inputs]
        try:
            outputs = self.run(op, copies, attributes, threads)[0]
        except ValueError:
            return None
        for copy, array in zip(copies, inputs, strict=True):
            assert copy.tobytes() == array.tobytes(), "an input was changed"
        return [output.tobytes() for output in outputs]

    def __call__(self, op, inputs, attributes):
        result = self.attempt(op, inputs, attributes, threads=3)
        if result is None:
            return False
        again = self.attempt(op, inputs, attributes, threads=1)
        assert again == result, "an output is not written whole, or depends on the threads"
        return True


class CudaKernels(Kernels):
    """The CUDA kernels of an emulated build."""

    def __call__(self, op, inputs, attributes):
        return self.attempt(op, inputs, attributes, threads=0) is not None


class TensorFlowOps:
    """The raw ops, eagerly and through their shape functions, which must agree."""

    def __init__(self, path):
        import tensorflow as tf

        import voxelflow as vf

        self.tf, self.ops = tf, Library(path).ops
        self.module = tf.load_op_library(vf.library_path())
        tf.ones([1]) + 1  # Starts the threads, whose stacks would count against the memory limit.

    def __call__(self, op, inputs, attributes):
        tf, function = self.tf, getattr(self.module, op)
        inputs = [x.view(tf.bfloat16.as_numpy_dtype) if x.dtype == BFLOAT16 else x for x in inputs]

        def call(as_tensor):
            tensors = dict(zip(self.ops[op], map(as_tensor, inputs), strict=True))
            return tf.nest.flatten(function(**tensors, **attributes))

        def attempt(as_tensor):
            try:
                return call(as_tensor)
            except (ValueError, tf.errors.InvalidArgumentError, tf.errors.ResourceExhaustedError):
                return None

        with tf.Graph().as_default():
            declared = attempt(lambda x: tf.raw_ops.Placeholder(dtype=x.dtype, shape=x.shape))
        outputs = attempt(tf.constant)
        if outputs is None:
            return False
        assert declared is not None, "the shape function refuses what the kernel takes"
        for promise, output in zip(declared, outputs, strict=True):
            promise.shape.assert_is_compatible_with(output.shape)
        return True


TARGETS = {"cpu": Kernels, "cuda": CudaKernels, "tensorflow": TensorFlowOps}
