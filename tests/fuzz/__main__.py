"""Calls every op with spoiled arguments. Each call must give a result or a clean error."""

import argparse
import multiprocessing.connection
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

CPU_SECONDS_A_CASE = 20
SECONDS_OF_A_DEADLOCK = 600
FORK = multiprocessing.get_context("fork")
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


def limit_growth(size):
    """Makes large requests fail at once, as a sanitizer's own limit does."""
    limit = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize() + size
    resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))


def make_case(calls, op, seed, number):
    """An op's first cases are its valid calls."""
    if number < len(calls[op]):
        return calls[op][number]
    rng = np.random.default_rng([seed, zlib.crc32(op.encode()), number])
    return mutate(rng, *calls[op][rng.integers(len(calls[op]))])


class Job:
    """A share of the cases. It runs in a child process, which a fault ends."""

    def __init__(self, options, calls, cases):
        self.options, self.calls, self.cases = options, calls, cases
        self.position, self.results = FORK.RawValue("q"), FORK.RawValue("q")
        self.child = None

    def start(self):
        self.child = FORK.Process(target=self.work, daemon=True)
        self.child.start()

    def work(self):
        target = TARGETS[self.options.target](self.options.library)
        # A sanitizer and the emulated device have limits of their own.
        if not self.options.sanitizer and self.options.target != "cuda":
            limit_growth(4 * MEGABYTES_AN_ALLOCATION << 20)
        for op, number in self.cases[self.position.value :]:
            signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS_A_CASE)
            signal.alarm(SECONDS_OF_A_DEADLOCK)
            case = make_case(self.calls, op, self.options.seed, number)
            try:
                gave_result = target(op, *case)
            except MemoryError:
                gave_result = False
            assert gave_result or number >= len(self.calls[op]), "a valid call was refused"
            self.results.value += gave_result
            self.position.value += 1

    def report_fault(self):
        """Prints the case that ended the child, skips the rest of its op, and returns the op."""
        op, number = self.cases[self.position.value]
        inputs, attributes = make_case(self.calls, op, self.options.seed, number)
        causes = {-signal.SIGPROF: "too slow", -signal.SIGALRM: "stuck"}
        cause = causes.get(self.child.exitcode, f"exit {self.child.exitcode}")
        print(f"FAULT ({cause}); repeat it with --ops '{op}$' --only {number}\n  {attributes}")
        for array in inputs:
            values = np.array2string(array.ravel(), 200, threshold=12, edgeitems=4)
            print(f"  {array.dtype}{list(array.shape)} {values}", flush=True)
        self.position.value += sum(name == op for name, _ in self.cases[self.position.value :])
        return op


def fuzz(options, calls):
    count = -(-options.cases // len(calls))
    numbers = {op: options.only or range(len(calls[op]) + count) for op in sorted(calls)}
    cases = [(op, number) for op in numbers for number in numbers[op]]
    jobs = [Job(options, calls, cases[first :: options.jobs]) for first in range(options.jobs)]
    for job in jobs:
        job.start()
    faulty, running = set(), list(jobs)
    while running:
        ended = multiprocessing.connection.wait([job.child.sentinel for job in running])
        for job in [job for job in running if job.child.sentinel in ended]:
            job.child.join()
            if job.child.exitcode:
                faulty.add(job.report_fault())
            if job.position.value < len(job.cases):
                job.start()
            else:
                running.remove(job)
    if faulty:
        sys.exit(f"{len(faulty)} of {len(calls)} ops have a fault: {', '.join(sorted(faulty))}")
    results = sum(job.results.value for job in jobs)
    print(f"{len(cases)} calls of {len(calls)} ops: {results} results, the rest clean errors")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("library", type=Path, help="a build of tests/standalone")
    parser.add_argument("--target", choices=TARGETS, default="cpu")
    parser.add_argument("--sanitizer", choices=RUNTIMES, help="the one in that build")
    parser.add_argument("--cases", type=int, default=5000)
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--calls", type=Path, help="from tests.fuzz.record; else the GPU check's")
    parser.add_argument("--ops", default="", help="a regular expression that picks ops")
    parser.add_argument("--only", type=int, nargs="+", help="the numbers of the cases to run")
    options = parser.parse_args()
    if options.sanitizer and RUNTIMES[options.sanitizer] not in os.environ.get("LD_PRELOAD", ""):
        restart_under(options.sanitizer)
    if options.calls:
        with options.calls.open("rb") as file:
            calls = pickle.load(file)
    else:
        calls = corpus.small_calls(options.library)
    fuzz(options, {op: calls[op] for op in calls if re.search(options.ops, op)})


if __name__ == "__main__":
    main()
