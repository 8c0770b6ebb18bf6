"""A quick slice of `make fuzz`, without the sanitizers."""

import subprocess
import sys

import pytest

from tests.support import BUILT, ROOT


@pytest.mark.parametrize(("target", "cases"), [("cpu", 5000), ("cuda", 1000), ("tensorflow", 1000)])
def test_spoiled_calls_give_a_result_or_a_clean_error(target, cases):
    command = [sys.executable, "-m", "tests.fuzz", BUILT / "libstandalone_emulated.so"]
    command += ["--target", target, "--cases", str(cases)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr[-5000:]
