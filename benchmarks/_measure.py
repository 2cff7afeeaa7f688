"""What the suites share. A table is a generator of rows, the header first."""

import re
import time
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd


def seconds(call, *arguments, budget=1.0):
    """The fastest of several calls. A first call that takes over the budget is the only one."""
    times = []
    while sum(times) < budget and len(times) < 300:
        start = time.perf_counter()
        call(*arguments)
        times.append(time.perf_counter() - start)
    return min(times)


def warm(call, *arguments, budget=1.0):
    """The same after a call that compiles."""
    call(*arguments)
    return seconds(call, *arguments, budget=budget)


def _memory(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3


def peak_memory():
    """This process's largest resident memory so far, in MB. Linux only."""
    return _memory("VmHWM")


def cost(call, *arguments):
    """A call's result, its time, and how far it raised the resident memory. Linux only."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _memory("VmRSS")
    start = time.perf_counter()
    result = call(*arguments)
    return result, f"{shown(time.perf_counter() - start)}, {peak_memory() - before:,.0f} MB"


def shown(time):
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if time >= size or unit == "µs":
            return f"{float(f'{time / size:.3g}'):g} {unit}"


def times(ratio):
    return f"{ratio:,.0f}x" if ratio >= 20 else f"{ratio:.1f}x"


def beside(ours, peer):
    """Our time, the peer's, and how many times as fast we are."""
    return shown(ours), shown(peer), times(peer / ours)


def read(data, name):
    return pd.read_csv(data / f"{name}.csv.gz")


def graph_errors(found, true):
    """The structural Hamming distance."""
    differs = (found != 0) != (true != 0)
    return int(np.triu(differs | differs.T).sum())


def session(graph):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(graph.SerializeToString(), options)
