"""What a module in timings/ is given: CUDA-event timers for our ops and for the peers."""

import importlib.util
import traceback

from tests.gpu_check.compare import require_close

REPEATS = 20

# By the size of an element. Sums of many thousand terms differ more than those of cases/ do.
ULPS = {2: 2, 4: 2**12, 8: 2**12}


class Timer:
    """In a rehearsal the sizes are tiny, peers run on the CPU, and no time is printed."""

    def __init__(self, library, rehearse):
        self.library = library
        self.rehearse = rehearse
        self.failed = []
        self.device = "cpu" if rehearse else "cuda"
        self.torch = importlib.import_module("torch") if importlib.util.find_spec("torch") else None

    def size(self, real, rehearsal):
        return rehearsal if self.rehearse else real

    def ours(self, op, *inputs, unique=True, **attributes):
        """The op's outputs, and its mean milliseconds.

        A `unique` result must agree with the CPU's. Only inputs this large fill a card, as a race
        between blocks may need.
        """
        repeats = 1 if self.rehearse else REPEATS
        outputs, milliseconds = self.library.run(op, inputs, attributes, 0, repeats)
        for index, want in enumerate(self.library.cpu(op, *inputs, **attributes) if unique else []):
            require_close(outputs[index], want, ULPS.get(want.itemsize), f"output {index} of {op}")
        return outputs, milliseconds

    def tensors(self, *arrays):
        return [self.torch.from_numpy(array).to(self.device) for array in arrays]

    def row(self, name, milliseconds, target, peers):
        """Prints a row. `peers(torch)` gives functions by name, and is skipped without PyTorch."""
        try:
            functions = peers(self.torch) if self.torch else {}
            times = {key: self._peer(run) for key, run in functions.items()}
        except Exception:
            # Some peers cannot be rehearsed, and one of them must not cost the other rows.
            traceback.print_exc()
            self.failed.append(f"a peer of {name}")
            times = {}
        if self.rehearse:
            print(f"{name}: rehearsed with {', '.join(times) or 'no peer'}")
        elif times:
            peer = min(times, key=times.get)
            ratio = f"{times[peer] / milliseconds:.1f}x (target {target}x)"
            print(f"{name}: {milliseconds:.3f} ms; {peer} {times[peer]:.3f} ms; {ratio}")
        else:
            print(f"{name}: {milliseconds:.3f} ms; no peer")

    def _peer(self, run):
        run()
        if self.rehearse:
            return 0.0
        start, end = (self.torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(REPEATS):
            run()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / REPEATS
