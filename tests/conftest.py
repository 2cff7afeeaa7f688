import os

os.environ["SCIPY_ARRAY_API"] = "1"  # read when scipy is imported; the array API check needs it
os.environ["MPLBACKEND"] = "agg"
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=25,
    stateful_step_count=12,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],  # a first example may wait for the compiler
)
settings.register_profile(
    "long", settings.get_profile("quick"), max_examples=250, derandomize=False
)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(autouse=True)
def _same_draws_in_every_run():
    """A call without a random_state draws from NumPy's global generator."""
    np.random.seed(0)  # noqa: NPY002
