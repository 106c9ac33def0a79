"""The terminal summary for `predict`."""

from rich.console import RenderableType
from rich.text import Text

from dispatchlab.training.model_results import Prediction


def render_prediction_summary(prediction: Prediction) -> RenderableType:
    """Return the added columns and the row counts of `prediction`."""
    row_count = len(prediction.table)
    predicted_count = row_count - sum(prediction.blank_rows.values())
    notes = [
        f"Added: {', '.join(prediction.added)}",
        *(f"Left blank, {reason}: {count:,}" for reason, count in prediction.blank_rows.items()),
        *(f"Predicted without {name}: {count:,}" for name, count in prediction.fallback_rows.items()),
    ]
    return Text.assemble(
        (f"Predicted {predicted_count:,} of {row_count:,} rows.\n\n", "bold"), "\n".join(notes)
    )
