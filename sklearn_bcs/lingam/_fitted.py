"""The fitted form of LiNGAM."""

from dataclasses import dataclass

from .._core import saved_as
from .._tables import Schema
from ._model import StructuralModel


@saved_as("fitted_lingam")
@dataclass(frozen=True, eq=False)
class FittedLiNGAM:
    """How a table is read, and the equations among its columns."""

    schema: Schema
    model: StructuralModel
