"""Writes down the op calls of a workload that is large enough to use threads, for `--calls`."""

import collections
import pickle
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_callbacks, op_def_registry

from tests.production import workload
from tests.standalone.library import BFLOAT16

CALLS_AN_OP = 4


def as_array(tensor):
    array = np.asarray(tensor)
    return array.view(BFLOAT16) if tensor.dtype == tf.bfloat16 else array


def attribute(field, value):
    """As the standalone library takes it. None stands for the default."""
    if value is None:
        default = field.default_value
        kind = default.WhichOneof("value")
        value = list(default.list.i) if kind == "list" else getattr(default, kind)
    if field.type == "type":
        return tf.as_dtype(value).as_datatype_enum
    return value.decode() if isinstance(value, bytes) else value


def main(path):
    calls = collections.defaultdict(dict)

    def record(op, inputs, attributes, outputs, op_name=None, graph=None):
        op = tf.compat.as_str(op)
        if op.startswith("Voxelflow") and len(calls[op]) < CALLS_AN_OP:
            given = dict(zip(attributes[::2], attributes[1::2], strict=True))
            fields = op_def_registry.get(op).attr
            plain = {field.name: attribute(field, given[field.name]) for field in fields}
            arrays = [as_array(tf.convert_to_tensor(x)) for x in inputs]
            calls[op][str((plain, [x.shape for x in arrays]))] = arrays, plain

    op_callbacks.add_op_callback(record)
    workload.digests(columns=256)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(pickle.dumps({op: list(kinds.values()) for op, kinds in calls.items()}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
