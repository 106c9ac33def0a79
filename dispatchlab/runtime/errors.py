"""The exception types of dispatchlab."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """An input is invalid. The message gives its location, its value and the remedy."""


class PolicyError(InputError):
    """A policy's decision, or a predictor's result, is invalid."""


class AuditError(RuntimeError):
    """A log violates an invariant of the simulation."""


class SolverError(RuntimeError):
    """An optimiser failed on a problem that has a solution."""


class WorkerError(RuntimeError):
    """A study's workers cannot finish its replications."""


def suggest_correction(word: object, valid_words: Iterable[str]) -> str:
    """Return a message with the closest match for `word` in `valid_words`, or else all of them."""
    choices = {choice.lower(): choice for choice in valid_words}
    nearest = get_close_matches(str(word).lower(), choices, n=1)
    return (
        f"Did you mean '{choices[nearest[0]]}'?" if nearest else f"Use one of: {', '.join(choices.values())}."
    )
