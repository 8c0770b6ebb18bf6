"""Runs functions in new processes, where TensorFlow has not started and can still be configured."""

import contextlib
import multiprocessing.connection
import os
import traceback

# A fork of a server that has only imported these saves seconds a process.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tensorflow", "voxelflow", "pytest"])
_SECONDS_OF_A_DEADLOCK = 600


def _answer(pipe, function, *arguments):
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    try:
        pipe.send((function(*arguments), None))
    except Exception:
        pipe.send((None, traceback.format_exc()))
    pipe.poll(None)  # A worker that left early would abort the others.


def in_new_processes(*calls):
    """Runs each `(function, *arguments)` at the same time, and gives their results."""
    with contextlib.ExitStack() as stack:
        pipes = []
        for call in calls:
            ours, theirs = _CONTEXT.Pipe()
            process = _CONTEXT.Process(target=_answer, args=(theirs, *call))
            process.start()
            theirs.close()
            stack.callback(process.kill)
            pipes.append(ours)
        results = {}
        while waiting := [pipe for pipe in pipes if pipe not in results]:
            ready = multiprocessing.connection.wait(waiting, _SECONDS_OF_A_DEADLOCK)
            assert ready, "a process is stuck"
            results[ready[0]], failure = ready[0].recv()
            assert failure is None, failure
        return [results[pipe] for pipe in pipes]


def in_new_process(function, *arguments):
    return in_new_processes((function, *arguments))[0]
