"""Time and score each estimator beside its peers, on one thread, and print Markdown tables."""

import argparse
import importlib
import os
import warnings
from pathlib import Path

SUITES = ["causal", "latent_class", "users", "song", "deployment", "interfaces", "scale", "cluster"]

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("data", type=Path, help="the folder of data sets; see docs/benchmarks.md")
parser.add_argument("suites", nargs="*", help=f"of {SUITES}, or suite.function; by default all")
options = parser.parse_args()

for variable in (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "POLARS_MAX_THREADS",
):
    os.environ[variable] = "1"  # before NumPy is imported
warnings.simplefilter("ignore")  # the peers' convergence warnings

for choice in options.suites or SUITES:
    name, _, only = choice.partition(".")
    suite = importlib.import_module(f"benchmarks.{name}")
    for table in [getattr(suite, only)] if only else suite.TABLES:
        print(f"\n<!-- {name}.{table.__name__} -->\n")
        for k, row in enumerate(table(options.data)):
            cells = [f"{c:.3g}" if isinstance(c, float) else str(c) for c in row]
            print(
                "| " + " | ".join(cells) + " |" + ("\n" + "|---" * len(row) + "|") * (k == 0),
                flush=True,
            )
