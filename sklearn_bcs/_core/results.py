"""The type of the tables that analyses return."""

from typing import Any

from sklearn.utils import Bunch


class Table(Bunch):
    """Named arrays of one length, read as `table.name` or `table["name"]`."""

    def to_frame(self) -> Any:
        """Convert the table.

        Returns
        -------
        pandas.DataFrame
            One column an array. Needs pandas.
        """
        import pandas as pd

        return pd.DataFrame(dict(self))

    def __repr__(self) -> str:
        columns = [
            [name, *(f"{v:.3g}" if isinstance(v, float) else str(v) for v in values.tolist())]
            for name, values in self.items()
        ]
        widths = [max(map(len, cells)) for cells in columns]
        return "\n".join(
            "  ".join(map(str.rjust, row, widths, strict=True))
            for row in zip(*columns, strict=True)
        )
