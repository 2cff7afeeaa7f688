"""Plots of a CollaborativeBNClassifier."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

from .._core import Array
from ..bayesnet import CollaborativeBNClassifier
from ._display import ACCENT, INK, Display
from ._drawing import Arrow, add_legend, draw_graph, figure_size
from ._layout import Layout, Link, lay_out


class NetworkDisplay(Display):
    """A user's Bayesian network, with the targets marked. Columns without an edge are left out.

    Parameters
    ----------
    edges : list of (str, str)
        Pairs of cause and effect.
    targets : list of str
        The targets' names.
    """

    def __init__(self, edges: Sequence[tuple[str, str]], targets: Sequence[str]) -> None:
        self.edges = edges
        self.targets = targets

    @classmethod
    def from_estimator(
        cls, estimator: CollaborativeBNClassifier, user: Any = None, *, ax: Any = None
    ) -> Self:
        """Draw `estimator.network(user)`."""
        return cls(estimator.network(user), estimator.target_names_).plot(ax)

    @cached_property
    def _layout(self) -> Layout:
        ends = [end for edge in self.edges for end in edge]
        names = list(dict.fromkeys([*ends, *self.targets]))
        return lay_out(names, [Link(*edge) for edge in self.edges])

    def _figure_size(self) -> tuple[float, float]:
        return figure_size(self._layout)

    def _draw(self, ax: Any) -> None:
        add_legend(ax, "orange: targets")
        arrows = [(Arrow(), route) for route in self._layout.routes]
        draw_graph(ax, self._layout, arrows, marked=self.targets)


class SimilarUsersDisplay(Display):
    """Whose models make a user's predictions, and with what weight.

    Parameters
    ----------
    user : str or int
        The user whose predictions they are.
    lenders : structured ndarray
        As `similar_users` gives.
    """

    def __init__(self, user: Any, lenders: Array) -> None:
        self.user = user
        self.lenders = lenders

    @classmethod
    def from_estimator(
        cls, estimator: CollaborativeBNClassifier, user: Any, *, top: int = 12, ax: Any = None
    ) -> Self:
        """Draw the `top` entries of `estimator.similar_users(user)`."""
        return cls(user, estimator.similar_users(user)[:top]).plot(ax)

    def _draw(self, ax: Any) -> None:
        users = self.lenders["user"].tolist()
        places = range(len(users))
        colours = [ACCENT if user == self.user else INK for user in users]
        bars = ax.barh(places, self.lenders["weight"], color=colours)
        ax.bar_label(bars, fmt="%.2g", padding=2)
        labels = [f"{user} (own)" if user == self.user else user for user in users]
        ax.set_yticks(places, labels, parse_math=False)
        ax.set_title(f"Models behind the predictions for user {self.user}", parse_math=False)
        ax.set(xlabel="weight", ylabel="user")
        ax.margins(x=0.12)  # room for the bars' labels
        ax.invert_yaxis()
