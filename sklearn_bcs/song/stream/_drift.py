"""Noticing drift: a blend that may lean on the latest rows, and a test for a rise in the loss."""

from typing import NamedTuple

import numpy as np

from ..._core import Array, saved_as
from .._blend import Blend
from ._window import N_SOURCES

_LEAD_MEMORY = 400  # trials
_CLEAR_LEAD = 2.0  # nats
_ADAPTIVE_MEMORY = 400  # trials
FEWEST_ROWS = 48  # since a change, to learn from and to test on
CHECK_EVERY = 32  # rows
# Rows between challengers, which each cost a small fit.
_LEAST_PATIENCE = 256
_MOST_PATIENCE = 2048
_ALARM = 4.0  # standard errors; a false alarm costs only the test of a challenger
_CLEAR_WIN = 1.0  # standard errors
_BLEND_OPTIMISM = 1.5  # nats that a challenger gains from fitting its blend to the test rows


@saved_as("song.watch")
class Watch(NamedTuple):
    """The signs of drift.

    Attributes
    ----------
    blend : Blend
        Of the experts and the window.
    lead : float
        How much less that has lost of late than the blend of the experts alone.
    next_check : int
        The rows after which to look for a change again.
    patience : int
        The rows to wait after a challenger has lost. It doubles each time.
    """

    blend: Blend
    lead: float
    next_check: int
    patience: int

    @classmethod
    def beside(cls, steady: Blend) -> "Watch":
        """Before any sign."""
        return cls(
            Blend.before_any_row((*steady.weights, *[0.0] * N_SOURCES)), 0.0, 0, _LEAST_PATIENCE
        )

    @property
    def window_helps(self) -> bool:
        """Whether the latest rows say something that the experts do not."""
        return self.lead > _CLEAR_LEAD

    def tried(
        self, evidence: Array, log_prior: Array, labels: Array, weights: Array, rival_losses: Array
    ) -> "Watch":
        """After rows on which the experts alone had `rival_losses`."""
        blend = self.blend.loosened(np.exp(-len(labels) / _ADAPTIVE_MEMORY))
        blend, losses = blend.updated(evidence, log_prior, labels, weights, 2)
        lead = self.lead * np.exp(-len(labels) / _LEAD_MEMORY) + weights @ (rival_losses - losses)
        return Watch(blend, float(lead), self.next_check, self.patience)

    def after_challenge(self, n_rows: int, has_won: bool) -> "Watch":
        """With the next check put off."""
        patience = _LEAST_PATIENCE if has_won else min(2 * self.patience, _MOST_PATIENCE)
        return self._replace(next_check=n_rows + patience, patience=patience)


def change_point(losses: Array) -> int | None:
    """Where the losses, some of which are NaN, begin to be clearly higher."""
    places = np.flatnonzero(losses == losses)
    n = len(places)
    if n < FEWEST_ROWS:
        return None
    deviations = losses[places]
    deviations -= deviations.sum() / n
    n_before = np.arange(1, n)
    scores = deviations[:-1].cumsum() / np.sqrt(n_before * (n - n_before))
    best = scores.argmin()
    spread = np.sqrt(deviations @ deviations + 0.01 * n)  # a floor, for losses that are all tiny
    return int(places[best + 1]) if -scores[best] * n > _ALARM * spread else None


def challenger_wins(losses: Array, incumbent_losses: Array) -> bool:
    """Whether the first losses are clearly lower, where both are known."""
    gains = incumbent_losses - losses
    gains = gains[gains == gains]
    return bool(gains.sum() > _CLEAR_WIN * np.sqrt(gains @ gains) + _BLEND_OPTIMISM)
