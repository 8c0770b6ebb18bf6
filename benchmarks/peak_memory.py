"""Measures MinkUNet's peak resident memory beside spconv's, each in a new process (Linux only)."""

import argparse
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

from benchmarks.peer_process import THREADS

STEPS = 2


def megabytes(field: str) -> float:
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(side: str) -> None:
    """Prints the peak, and how far it lies above the memory after importing the libraries."""
    if side == "spconv":
        from benchmarks.peers.minkunet import spconv_network
    else:
        from benchmarks.suites.minkunet import network
    imported = megabytes("VmRSS")
    inputs = pickle.load(sys.stdin.buffer)
    run = spconv_network(**inputs, exact_first=False) if side == "spconv" else network(inputs, side)
    for _ in range(STEPS):
        run()
    print(f"{megabytes('VmHWM'):9.0f}{megabytes('VmHWM') - imported:15.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peak_memory", description=__doc__)
    parser.add_argument("--peers-python", default=".venv-peers/bin/python")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        return measure(options.side)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:THREADS])
    from benchmarks.suites.minkunet import peer_inputs

    print(f"{'MinkUNet on a scan':<34}{'Peak MB':>9}{'After imports':>15}")
    for train in (False, True):
        inputs = pickle.dumps(peer_inputs(train))
        for side in ("spconv", "float32", "mixed_bfloat16"):
            python = options.peers_python if side == "spconv" else sys.executable
            command = [python, "-m", "benchmarks.peak_memory", "--side", side]
            line = subprocess.check_output(command, input=inputs).decode().splitlines()[-1]
            print(f"{'training' if train else 'inference':<11}{side:<23}{line}", flush=True)


if __name__ == "__main__":
    main()
