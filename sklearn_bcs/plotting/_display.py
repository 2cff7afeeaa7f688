"""What the displays share: the colours, and making a figure."""

from typing import Any, Self

import matplotlib.pyplot as plt
import numpy as np

# Told apart with any common kind of colour blindness.
INK = "#1f4e79"
ACCENT = "#d95f02"
NEGATIVE = "#b2182b"
MUTED = "#6f6f6f"


class Display:
    """Base of the displays."""

    def _figure_size(self) -> tuple[float, float]:
        return 6.4, 4.0

    def _new_axes(self) -> Any:
        _, ax = plt.subplots(figsize=self._figure_size(), layout="constrained")
        return ax

    def _draw(self, ax: Any) -> None:
        raise NotImplementedError

    def plot(self, ax: Any = None) -> Self:
        """Draw the plot.

        Parameters
        ----------
        ax : matplotlib axes, default=None
            Where to draw. None makes a figure of a size that suits the content.

        Returns
        -------
        self
            The display.
        """
        self.ax_ = self._new_axes() if ax is None else ax
        self.figure_ = np.ravel(self.ax_)[0].figure
        self._draw(self.ax_)
        return self
