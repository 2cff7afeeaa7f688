"""What the estimators share, apart from reading tables."""

from .arrays import TIE_TOLERANCE, Array, first_best, ranges
from .constraints import Constraints, resolve_constraints, sort_within
from .estimator import Estimator, check_limit, draw_seed, fit_method
from .header import Header, free_name
from .jit import kernel
from .rollback import on_rollback, overwrite
from .saving import saved_as
from .tasks import Job, Steps, finished, run_tasks

__all__ = [
    "TIE_TOLERANCE",
    "Array",
    "Constraints",
    "Estimator",
    "Header",
    "Job",
    "Steps",
    "check_limit",
    "draw_seed",
    "finished",
    "first_best",
    "fit_method",
    "free_name",
    "kernel",
    "on_rollback",
    "overwrite",
    "ranges",
    "resolve_constraints",
    "run_tasks",
    "saved_as",
    "sort_within",
]
