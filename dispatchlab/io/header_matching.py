"""Match a table's headers to canonical columns."""

from collections.abc import Mapping

from dispatchlab.io.columns import ColumnSchema, list_date_spellings, normalize_header
from dispatchlab.runtime.errors import InputError


def match_dates(headers: list[object], indices: Mapping[str, int], schema: ColumnSchema) -> dict[str, int]:
    """Return the index of each time column's date column. With no `date` header, any spelling is a stem."""
    names = [normalize_header(header) for header in headers]
    unmatched_names = set(names) - {names[index] for column, index in indices.items() if column != "date"}
    date_indices: dict[str, int] = {}
    for time_column, date_column in schema.date_columns.items():
        if time_column in indices and date_column not in indices:
            other_stems = (
                () if "date" in names else (normalize_header(time_column), *schema.spellings[time_column])
            )
            matches = [
                name
                for name in list_date_spellings(names[indices[time_column]], *other_stems)
                if name in unmatched_names
            ]
            if matches:
                date_indices[date_column] = names.index(matches[0])
    return date_indices


def match_columns(
    headers: list[object],
    candidates: Mapping[str, tuple[str, ...]],
    renames: Mapping[str, str],
    source_name: str,
) -> dict[str, int]:
    """Return the index in `headers` of each of `candidates`. A header in `renames` matches nothing else."""
    names = [normalize_header(header) for header in headers]
    reserved_names = {normalize_header(name) for name in renames.values()}
    indices = {}
    for column, spellings in candidates.items():
        match = next(
            (
                name
                for name in spellings
                if name in names and (column in renames or name not in reserved_names)
            ),
            None,
        )
        if match is not None:
            # Only the sign of a fare is read, so `Total` and `Total ($)` are no ambiguity.
            if names.count(match) > 1 and column != "fare":
                raise InputError(
                    f"{source_name}: two columns are headed {headers[names.index(match)]!r}. Rename one."
                )
            indices[column] = names.index(match)
    return indices
