"""The options with which `train` and `predict` read a table."""

from dispatchlab.io.projections import Crs
from dispatchlab.io.timestamps import TimeRules


class ReadOptions(TimeRules):
    """How to read a table. `columns` maps standard column names to its headers."""

    columns: dict[str, str] = {}
    crs: Crs | None = None
