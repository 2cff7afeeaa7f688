"""SONGClassifier from partitions."""

from ..song import SONGClassifier, _partitions
from ..song._settings import settings_of
from ._job import Job, present


def fit_song(model: SONGClassifier, job: Job) -> SONGClassifier:
    if not settings_of(model.get_params()).may_forget:
        raise ValueError(
            "A grove without a bound keeps every row, so it cannot be smaller than the data. Set "
            "max_nodes."
        )
    pilot = model.fit(*job.sample())
    plan = _partitions.make_plan(pilot, job.survey.n_rows)
    parts = job.map(_partitions.make_part, plan, job.partitions())
    drawn = _partitions.merge_parts(plan, present(job.run(parts, "Drawing the trees' rows")))
    return _partitions.finish(pilot, drawn)
