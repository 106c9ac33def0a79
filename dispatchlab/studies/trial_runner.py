"""Memoised execution of a study's trials. Each is saved immediately, so an interrupted study resumes."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd

from dispatchlab.io.output_directory import TRIALS_DIRECTORY, delete_saved_trials
from dispatchlab.io.staging import lock_directory
from dispatchlab.runtime.cache import compute_digest, hash_sources
from dispatchlab.scenarios.fingerprints import compute_fingerprint, hash_library_versions
from dispatchlab.sim.simulation import Progress
from dispatchlab.studies.trials import Outcome, Trial, TrialSpec
from dispatchlab.studies.workers import TrialExecutor

_PLUGIN_PREFIX = "plugin-"  # Of the file of a trial that ran a plug-in.


def compute_code_fingerprint() -> str:
    """Return a digest of the package's source and of its libraries' versions."""
    return compute_digest(hash_sources("**/*.py"), hash_library_versions())


class TrialRunner:
    """Runs each trial of `spec` at most once on `executor`, and reports to `progress`.

    Outcomes are saved in, and resumed from, `output_directory` unless it is None.
    """

    def __init__(
        self,
        spec: TrialSpec,
        executor: TrialExecutor,
        output_directory: Path | None,
        progress: Progress | None,
    ) -> None:
        self.spec = spec
        self.outcomes: dict[Trial, Outcome] = {}
        self.resumed_count = 0
        self._executor = executor
        self._directory = output_directory
        self._verified_variants: set[tuple[str, ...]] = set()
        self._progress = progress
        self._spec_digest = compute_digest(
            compute_code_fingerprint(),
            spec.lead,
            spec.metrics,
            spec.by_day,
            spec.is_repeatable,
            compute_fingerprint(spec.areas),
        )
        self._expected_count = 0

    def expect_trials(self, trial_count: int) -> None:
        """Set the progress total to allow for about `trial_count` more trials."""
        self._expected_count = len(self.outcomes) + trial_count

    def run_trials(self, trials: Sequence[Trial]) -> list[Outcome]:
        """Return the outcome of each of `trials`, simulating only those not yet known or saved."""
        self._verify_saved_trials(trials)
        for trial in trials:
            if trial not in self.outcomes and (saved := self._load_outcome(trial)):
                self.outcomes[trial] = saved
                self.resumed_count += 1
        pending = [trial for trial in dict.fromkeys(trials) if trial not in self.outcomes]
        self._expected_count = max(self._expected_count, len(self.outcomes) + len(pending))
        for trial, outcome in self._executor(pending):
            self._save_outcome(trial, outcome)
            self.outcomes[trial] = outcome
            if self._progress:
                self._progress(len(self.outcomes) / self._expected_count)
        return [self.outcomes[trial] for trial in trials]

    def tabulate_replications(self, trials: Sequence[Trial]) -> pd.DataFrame:
        """Return a row for each of `trials`: its variant, its replication and its metrics."""
        return pd.DataFrame(
            {"variant": trial.variant, "replication": trial.replication, **outcome.metrics}
            for trial, outcome in zip(trials, self.run_trials(trials), strict=True)
        )

    def _verify_saved_trials(self, trials: Sequence[Trial]) -> None:
        """Rerun one saved trial of each variant with a plug-in among `trials`.

        A plug-in may read data that no fingerprint covers. If one differs, no plug-in's trial is reused.
        """
        samples: dict[Trial, Outcome] = {}
        for trial in trials:
            variants = _list_variants(trial)
            is_unverified = variants not in self._verified_variants and trial not in self.outcomes
            if is_unverified and self._has_plugins(trial) and (saved := self._load_outcome(trial)):
                self._verified_variants.add(variants)
                samples[trial] = saved
        outcomes = dict(self._executor(list(samples)))
        if self._directory and any(
            _serialise_outcome(outcomes[trial]) != _serialise_outcome(samples[trial]) for trial in samples
        ):
            with lock_directory(self._directory):
                delete_saved_trials(self._directory, _PLUGIN_PREFIX)
            for trial, outcome in outcomes.items():
                self._save_outcome(trial, outcome)
            self.outcomes |= outcomes

    def _has_plugins(self, trial: Trial) -> bool:
        runners = (self.spec.runners[name] for name in _list_variants(trial))
        return any(builder.has_plugins for runner in runners for builder in runner.builders.values())

    def _get_trial_path(self, trial: Trial) -> Path | None:
        fingerprints = (self.spec.runners[name].fingerprint for name in _list_variants(trial))
        prefix = _PLUGIN_PREFIX if self._has_plugins(trial) else ""
        name = f"{prefix}{compute_digest(self._spec_digest, trial, *fingerprints)}.json"
        return self._directory and self._directory / TRIALS_DIRECTORY / name

    def _load_outcome(self, trial: Trial) -> Outcome | None:
        if path := self._get_trial_path(trial):
            with suppress(FileNotFoundError, ValueError, TypeError):  # Not run yet, or corrupt.
                return Outcome(**json.loads(path.read_bytes()))
        return None

    def _save_outcome(self, trial: Trial, outcome: Outcome) -> None:
        if self._directory and (path := self._get_trial_path(trial)):
            self._directory.mkdir(parents=True, exist_ok=True)
            with lock_directory(self._directory):
                path.parent.mkdir(exist_ok=True)
                temporary_path = path.with_suffix(".draft")
                temporary_path.write_text(json.dumps(outcome._asdict()), encoding="utf-8")
                temporary_path.replace(path)


def _list_variants(trial: Trial) -> tuple[str, ...]:
    """Return the names of the variants that take part in `trial`."""
    return (trial.variant, trial.experiment.variant) if trial.experiment else (trial.variant,)


def _serialise_outcome(outcome: Outcome) -> str:
    """Return `outcome` without its CPU time as JSON, in which NaN equals NaN."""
    return json.dumps(outcome._replace(cpu_s=0.0), sort_keys=True)
