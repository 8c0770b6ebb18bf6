"""One row of the benchmark: what it declares, and how it is measured."""

import dataclasses
import functools
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks.peer_process import PeerProcess, time_calls

SECONDS_A_TURN = 0.12
HEADER = f"{'Work':<62}{'Ours ms':>9}  {'Fastest other':<22}{'Its ms':>9}{'Ratio':>8}  Target"

Work = Callable[[], Any]


def close(ours: Any, theirs: Any, tolerance: float = 1e-4) -> None:
    """Arrays, or lists of them, agree to `tolerance` of the largest value."""
    for mine, other in zip(tf.nest.flatten(ours), tf.nest.flatten(theirs), strict=True):
        np.testing.assert_allclose(mine, other, rtol=0, atol=tolerance * np.abs(other).max())


@dataclasses.dataclass
class Row:
    name: str
    ours: Work
    target: float | None = None
    """The required ratio of the fastest other's time to ours."""
    peers: Sequence[str] = ()
    inputs: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """The peers' arguments."""
    plain: Mapping[str, Work] = dataclasses.field(default_factory=dict)
    """Peers that run in this process, such as plain TensorFlow."""
    ceilings: Mapping[str, Work] = dataclasses.field(default_factory=dict)
    """Other work to measure against, such as a copy of as many bytes; its result is ignored."""
    agree: Callable[[Any, Any], None] = close
    rounds: int = 5
    """Fewer, where one call of a peer takes seconds."""


def training(function: Callable[..., Any], *inputs: tf.Tensor, upstream: Any = None) -> Work:
    """A forward and a backward pass, giving the gradients of the inputs."""

    def step() -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            result = function(*inputs)
        return tape.gradient(result, list(inputs), upstream)

    return step


def measure(row: Row, peers: PeerProcess) -> dict[str, Any]:
    """Medians over rounds in which everyone takes a turn, because a machine's speed drifts."""
    ours = row.ours()
    theirs = peers.prepare(list(row.peers), dict(row.inputs))
    for name, result in {**theirs, **{name: run() for name, run in row.plain.items()}}.items():
        try:
            row.agree(ours, result)
        except AssertionError as error:
            raise SystemExit(f"{row.name}: {name} disagrees with us.\n{error}") from None
    del ours, theirs

    local = {"voxelflow": row.ours, **row.plain, **row.ceilings}
    timers = {name: functools.partial(time_calls, run) for name, run in local.items()}
    timers |= {peer.split(".")[1]: functools.partial(peers.time, peer) for peer in row.peers}
    times: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(row.rounds):
        for name, timer in timers.items():
            times[name] += timer(SECONDS_A_TURN)
    others = {name: statistics.median(values) for name, values in times.items()}
    return {"name": row.name, "ms": others.pop("voxelflow"), "others": others, "target": row.target}


def format_result(result: dict[str, Any]) -> str:
    line = f"{result['name']:<62}{result['ms']:9.3f}"
    if not result["others"]:
        return line
    other, milliseconds = min(result["others"].items(), key=lambda item: item[1])
    ratio, target = milliseconds / result["ms"], result["target"]
    verdict = "" if target is None else f"  {target:g}x {'met' if ratio >= target else 'MISSED'}"
    return f"{line}  {other:<22}{milliseconds:9.3f}{ratio:7.2f}x{verdict}"
