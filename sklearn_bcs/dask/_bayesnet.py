"""CollaborativeBNClassifier from partitions."""

from typing import Any

from .._core import check_limit
from ..bayesnet import CollaborativeBNClassifier, _parts
from ._job import MOST_USER_CELLS, Job, present


def fit_users(model: CollaborativeBNClassifier, job: Job) -> Any:
    if model.user_column is None:
        return model.fit(*job.sample())
    most_rows = MOST_USER_CELLS // len(job.forms.X.labels)
    for user, n_rows in job.survey.largest_users.items():
        advice = "Keep only that user's latest rows, or split the id if it stands for many people."
        check_limit(f"rows of the user {user}", n_rows, most_rows, advice)
    population = _parts.fit_population(model, *job.sample(), n_users=job.survey.n_keys)
    parts = job.map(_parts.fit_users, population, job.shuffled_partitions())
    return _parts.merge(population, present(job.run(parts, "Fitting the users")))
