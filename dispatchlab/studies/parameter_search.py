"""Global search over settings by Optuna, in batches whose results do not depend on the number of workers."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

lazy import optuna

BATCH_SIZE = 8


def minimise_loss[Point](
    suggest_point: Callable[[Any], Point],
    compute_losses: Callable[[Sequence[Point]], Iterable[float]],
    first_points: Sequence[Mapping[str, Any]],
    trial_count: int,
    seed: int,
) -> None:
    """Evaluate `trial_count` points, each batch chosen by a tree-structured Parzen estimator.

    Args:
        suggest_point: Returns the point of an Optuna trial.
        compute_losses: Returns the loss of each point of a batch. It keeps what the caller needs of them.
        first_points: The Optuna parameters of the points to try first.
        trial_count: How many points to try in all.
        seed: The sampler's seed. With equal losses, an interrupted search repeats its points.
    """
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    startup_count = len(first_points) + trial_count // 4
    sampler = optuna.samplers.TPESampler(seed=seed % 2**32, n_startup_trials=startup_count)
    study = optuna.create_study(sampler=sampler)
    for parameters in first_points:
        study.enqueue_trial(dict(parameters))
    for start in range(0, trial_count, BATCH_SIZE):
        trials = []
        points = []
        for _ in range(min(BATCH_SIZE, trial_count - start)):
            trials.append(study.ask())
            points.append(suggest_point(trials[-1]))
        for trial, loss in zip(trials, compute_losses(points), strict=True):
            study.tell(trial, loss)
