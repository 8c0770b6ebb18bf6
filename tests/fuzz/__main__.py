"""Calls every op with spoiled arguments. Each call must give a result or a clean error."""

import argparse
import multiprocessing
import os
import pickle
import re
import resource
import signal
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np

from tests.fuzz import corpus
from tests.fuzz.mutations import mutate
from tests.fuzz.targets import MEGABYTES_AN_ALLOCATION, TARGETS

SECONDS_A_CASE = 60
RUNTIMES = {"address": "libasan.so", "thread": "libtsan.so"}


def restart_under(sanitizer):
    """Python is not built with the sanitizer, so its runtime must be preloaded."""

    def path_of(library):
        return subprocess.check_output(["g++", f"-print-file-name={library}"], text=True).strip()

    limits = f"allocator_may_return_null=1:max_allocation_size_mb={4 * MEGABYTES_AN_ALLOCATION}"
    settings = {
        "LD_PRELOAD": f"{path_of(RUNTIMES[sanitizer])} {path_of('libstdc++.so')}",
        "ASAN_OPTIONS": f"{limits}:detect_leaks=0",
        "TSAN_OPTIONS": f"{limits}:halt_on_error=1",
        "UBSAN_OPTIONS": "print_stacktrace=1",
        "OPENBLAS_NUM_THREADS": "1",
    }
    os.execve(sys.executable, sys.orig_argv, os.environ | settings)


def make_case(calls, op, seed, number):
    """An op's first cases are its valid calls."""
    if number < len(calls[op]):
        return calls[op][number]
    rng = np.random.default_rng([seed, zlib.crc32(op.encode()), number])
    return mutate(rng, *calls[op][rng.integers(len(calls[op]))])


def work(options, calls, cases, position, results):
    if not options.sanitizer:
        resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
    target = TARGETS[options.target](options.library)
    while position.value < len(cases):
        op, number = cases[position.value]
        signal.alarm(SECONDS_A_CASE)
        gave_result = target(op, *make_case(calls, op, options.seed, number))
        assert gave_result or number >= len(calls[op]), "a valid call was refused"
        results.value += gave_result
        position.value += 1


def fuzz(options, calls):
    """Runs the cases in a child process, and after a fault goes on with the next op."""
    count = -(-options.cases // len(calls))
    numbers = {op: options.only or range(len(calls[op]) + count) for op in sorted(calls)}
    cases = [(op, number) for op in numbers for number in numbers[op]]
    fork = multiprocessing.get_context("fork")
    position, results = fork.RawValue("q"), fork.RawValue("q")
    faults = 0
    while position.value < len(cases):
        child = fork.Process(target=work, args=(options, calls, cases, position, results))
        child.start()
        child.join()
        if child.exitcode:
            op, number = cases[position.value]
            inputs, attributes = make_case(calls, op, options.seed, number)
            cause = "too slow" if child.exitcode == -signal.SIGALRM else f"exit {child.exitcode}"
            print(f"FAULT ({cause}); repeat it with --ops '{op}$' --only {number}\n  {attributes}")
            for array in inputs:
                values = np.array2string(array.ravel(), 200, threshold=12, edgeitems=4)
                print(f"  {array.dtype}{list(array.shape)} {values}", flush=True)
            faults += 1
            while position.value < len(cases) and cases[position.value][0] == op:
                position.value += 1
    if faults:
        sys.exit(f"{faults} of {len(calls)} ops have a fault")
    print(f"{len(cases)} calls of {len(calls)} ops: {results.value} results, the rest clean errors")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("library", type=Path, help="a build of tests/standalone")
    parser.add_argument("--target", choices=TARGETS, default="cpu")
    parser.add_argument("--sanitizer", choices=RUNTIMES, help="the one in that build")
    parser.add_argument("--cases", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--calls", type=Path, help="from tests.fuzz.record; else the GPU check's")
    parser.add_argument("--ops", default="", help="a regular expression that picks ops")
    parser.add_argument("--only", type=int, nargs="+", help="the numbers of the cases to run")
    options = parser.parse_args()
    if options.sanitizer and RUNTIMES[options.sanitizer] not in os.environ.get("LD_PRELOAD", ""):
        restart_under(options.sanitizer)
    if options.calls:
        calls = pickle.loads(options.calls.read_bytes())
    else:
        calls = corpus.small_calls(options.library)
    fuzz(options, {op: calls[op] for op in calls if re.search(options.ops, op)})


if __name__ == "__main__":
    main()
