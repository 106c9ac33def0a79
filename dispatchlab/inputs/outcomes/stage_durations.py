"""Log-normal durations with an effect for each site and hour, fitted by variational EM.

A log may show only a bound on a duration: a courier who did not wait shows that the food was ready by then.
"""

from typing import NamedTuple

import numpy as np
lazy from scipy.special import expit, log_ndtr

from dispatchlab.runtime.cache import Array

_ITERATION_COUNT = 60
_MIN_VARIANCE = 1e-4
_MAX_SPREAD = 2.0
_MIN_SHARE_OF_MEAN = 0.02  # Shorter durations are raised to this, since zero has no logarithm.


class JobGroups(NamedTuple):
    """The site and the hour of each job."""

    site_keys: Array
    hours: Array

    def take(self, rows: Array) -> JobGroups:
        """Return the groups of the jobs that `rows` selects."""
        return JobGroups(self.site_keys[rows], self.hours[rows])


class DurationPattern(NamedTuple):
    """How a duration differs between sites and hours. A score is in standard deviations between sites."""

    site_keys: Array  # Sorted.
    site_scores: Array
    score_errors: Array
    hour_factors: Array
    site_spread: float  # As fitted.

    def compute_factors(self, groups: JobGroups, site_spread: float, prior_scores: Array | None) -> Array:
        """Return a factor for each job of `groups`, with a mean of about 1.

        Args:
            groups: The jobs' sites and hours.
            site_spread: The standard deviation between sites, of the logarithm.
            prior_scores: A standard normal draw for each job's site, which stands for what the log leaves
                unknown about it. With None, the factor is the expected one.
        """
        rows = np.searchsorted(self.site_keys, groups.site_keys)
        is_known = np.append(self.site_keys, np.uint64(0))[rows] == groups.site_keys
        rows[~is_known] = len(self.site_keys)
        errors = np.append(self.score_errors, 1.0)[rows]
        unknown_part = site_spread * errors**2 / 2 if prior_scores is None else errors * prior_scores
        scores = np.append(self.site_scores, 0.0)[rows] + unknown_part
        return np.asarray(np.exp(site_spread * scores - site_spread**2 / 2) * self.hour_factors[groups.hours])


NO_PATTERN = DurationPattern(np.empty(0, np.uint64), np.empty(0), np.empty(0), np.ones(24), 0.0)


class DurationFit(NamedTuple):
    """A duration's mean, the standard deviation of its logarithm between jobs, and its pattern."""

    mean_s: float
    job_spread: float
    pattern: DurationPattern


class _RandomEffect:
    """A normal effect for each of `group_count` groups. `indices` has each job's group."""

    def __init__(self, indices: Array, group_count: int) -> None:
        self.indices = indices
        self._counts = np.bincount(indices, minlength=group_count)
        self.means = np.zeros(group_count)
        self.variances = np.zeros(group_count)
        self.prior_variance = 0.05

    def update(self, residuals: Array, noise_variance: float) -> Array:
        """Refit the effects to `residuals`, which exclude them, and return the new residuals."""
        residuals = residuals + self.means[self.indices]
        self.variances = 1 / (self._counts / noise_variance + 1 / self.prior_variance)
        self.means = np.bincount(self.indices, residuals, len(self._counts)) / noise_variance * self.variances
        self.prior_variance = max(float(np.mean(self.means**2 + self.variances)), _MIN_VARIANCE**2)
        return np.asarray(residuals - self.means[self.indices])


class _DurationModel:
    """The model of one duration, which for each job of `groups` is `bound_s` or less."""

    def __init__(self, bound_s: Array, groups: JobGroups) -> None:
        self._bound_s = np.maximum(bound_s, max(1.0, _MIN_SHARE_OF_MEAN * float(bound_s.mean())))
        self._logs = np.log(self._bound_s)
        self._site_keys, site_indices = np.unique(groups.site_keys, return_inverse=True)
        self._sites = _RandomEffect(site_indices, len(self._site_keys))
        self._hours = _RandomEffect(groups.hours, 24)
        self._level = float(self._logs.mean())
        self._variance = max(float(self._logs.var()), _MIN_VARIANCE)

    def _standardise_bounds(self) -> tuple[Array, Array]:
        """Return each job's expected logarithm, and the z-score of its bound."""
        expected = (
            self._level + self._sites.means[self._sites.indices] + self._hours.means[self._hours.indices]
        )
        return expected, (self._logs - expected) / self._variance**0.5

    def compute_log_hazards(self) -> Array:
        """Return the logarithm of each bound's density over its cumulative probability, per second."""
        return np.asarray(
            _compute_log_mills_ratio(self._standardise_bounds()[1]) - self._logs - np.log(self._variance) / 2
        )

    def update(self, exact_share: Array) -> None:
        """Take one EM step. `exact_share` is the probability that each duration equals its bound."""
        scores = self._standardise_bounds()[1]
        mills_ratio = np.exp(_compute_log_mills_ratio(scores))
        first_moment = exact_share * scores - (1 - exact_share) * mills_ratio
        second_moment = exact_share * scores**2 + (1 - exact_share) * (1 - scores * mills_ratio)
        latent_variance = self._variance * float(np.mean(second_moment - first_moment**2))
        residuals = first_moment * self._variance**0.5
        self._level += float(residuals.mean())
        residuals -= residuals.mean()
        for effect in (self._sites, self._hours):
            residuals = effect.update(residuals, self._variance)
            latent_variance += float(effect.variances[effect.indices].mean())
        self._variance = max(float(np.mean(residuals**2)) + latent_variance, _MIN_VARIANCE)

    def summarise(self, exact_share: Array, groups: JobGroups) -> DurationFit:
        """Return the fit, scaled so that it reproduces the mean duration of the jobs of `groups`."""
        expected, scores = self._standardise_bounds()
        spread = self._variance**0.5
        below_s = np.exp(expected + self._variance / 2 + log_ndtr(scores - spread) - log_ndtr(scores))
        total_s = np.sum(exact_share * self._bound_s + (1 - exact_share) * below_s)
        site_spread = self._sites.prior_variance**0.5
        hour_factors = np.exp(self._hours.means)
        pattern = DurationPattern(
            self._site_keys,
            self._sites.means / site_spread,
            self._sites.variances**0.5 / site_spread,
            hour_factors / hour_factors[groups.hours].mean(),
            min(site_spread, _MAX_SPREAD),
        )
        mean_s = total_s / pattern.compute_factors(groups, pattern.site_spread, None).sum()
        return DurationFit(float(mean_s), min(spread, _MAX_SPREAD), pattern)


def _compute_log_mills_ratio(scores: Array) -> Array:
    return np.asarray(-(scores**2 + np.log(2 * np.pi)) / 2 - log_ndtr(scores))


def fit_durations(duration_s: Array, groups: JobGroups, is_exact: Array | bool = True) -> DurationFit:
    """Fit `duration_s` of the jobs of `groups`. Where `is_exact` is False, a value is an upper bound."""
    model = _DurationModel(duration_s, groups)
    exact_share = np.asarray(is_exact, float)
    for _ in range(_ITERATION_COUNT):
        model.update(exact_share)
    return model.summarise(exact_share, groups)


def fit_concurrent_durations(first_s: Array, second_s: Array, groups: JobGroups) -> list[DurationFit]:
    """Fit two independent durations of the jobs of `groups`, where only the end of the later one is recorded.

    `first_s` and `second_s` are the times to that end from the start of each.
    """
    models = [_DurationModel(first_s, groups), _DurationModel(second_s, groups)]
    for _ in range(_ITERATION_COUNT):
        first_share = expit(models[0].compute_log_hazards() - models[1].compute_log_hazards())
        models[0].update(first_share)
        models[1].update(1 - first_share)
    return [models[0].summarise(first_share, groups), models[1].summarise(1 - first_share, groups)]
