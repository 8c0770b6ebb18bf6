#!/bin/sh
# Points Bazel at the installed TensorFlow and finds the other tools.
# Settings: PYTHON, VOXELFLOW_CUDA, VOXELFLOW_CUDA_ARCHS, VOXELFLOW_CACHE (see docs/install.md).
python=${PYTHON:-python3}
if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null; then
  echo "$python is not Python 3.10 or later. Install one, or set PYTHON." >&2
  exit 1
fi
exec "$python" "$(dirname "$0")/bazel/configure.py"
