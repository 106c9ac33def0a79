"""The counts of a table's rows by outcome."""

from collections.abc import Mapping
from typing import NamedTuple


class RowCounts(NamedTuple):
    """Every row of a table is counted exactly once."""

    used: int = 0
    merged: int = 0  # Into another row of the same job or shift.
    outside_window: int = 0
    skipped: Mapping[str, int] = {}  # By reason.

    @property
    def total(self) -> int:
        """The number of rows in the table."""
        return self.used + self.merged + self.outside_window + sum(self.skipped.values())

    def to_metrics(self) -> dict[str, int]:
        """Return the counts under the names of their metrics."""
        return {
            "used_rows": self.used,
            "merged_rows": self.merged,
            "outside_window_rows": self.outside_window,
            "skipped_rows": sum(self.skipped.values()),
        }

    def describe(self, outside_label: str = "outside the window") -> str:
        """Return the counts as a phrase, in which `outside_label` names the `outside_window` rows."""
        reasons = ", ".join(f"{reason}: {count:,}" for reason, count in self.skipped.items())
        others = (
            (self.merged, "merged"),
            (self.outside_window, outside_label),
            (sum(self.skipped.values()), f"skipped ({reasons})"),
        )
        parts = [f"{self.used:,} used", *(f"{count:,} {label}" for count, label in others if count)]
        return f"{self.total:,} {'row' if self.total == 1 else 'rows'}: {', '.join(parts)}"
