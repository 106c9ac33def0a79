"""Executors that run trials in this process, on local processes, or on a Dask cluster."""

import atexit
import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, as_completed
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

lazy import loky

from dispatchlab.io.signals import unwind_on_sigterm
from dispatchlab.runtime.cache import get_cache_directory, hash_sources
from dispatchlab.runtime.errors import InputError, WorkerError
from dispatchlab.runtime.garbage import reduce_collections
from dispatchlab.studies.serialisation import SpecSerialiser, deserialise_spec
from dispatchlab.studies.trials import Outcome, Trial, TrialSpec

TrialExecutor = Callable[[Sequence[Trial]], Iterator[tuple[Trial, Outcome]]]
"""Runs trials, and yields each as it finishes."""

_SINGLE_THREAD_ENVIRONMENT = {
    f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA")
}
_MAX_RESTARTS = 3
_IDLE_TIMEOUT_S = 30  # After which a worker exits, so that a killed command leaves none behind.
_WORKER_FAILURE_MESSAGE = (
    "Workers keep dying, most likely for want of memory. Use fewer, or ones with more memory."
)
_idle_pools: dict[tuple[int, Path], loky.ProcessPoolExecutor] = {}  # By worker count and cache directory.
atexit.register(_idle_pools.clear)  # A pool that outlives the modules prints an error.


def create_executor(
    spec: TrialSpec, workers: int | None, cluster: str | None
) -> AbstractContextManager[TrialExecutor]:
    """Return a context manager with an executor for the trials of `spec`.

    It uses the Dask scheduler at `cluster`, or else `workers` processes: by default, one for each CPU.
    """
    if cluster is not None and workers is not None:
        raise InputError(f"Both --workers {workers} and --cluster {cluster} are given. Keep one.")
    if workers is not None and not 1 <= workers <= 1024:
        raise InputError(f"--workers is {workers}. Give a number from 1 to 1,024.")
    if cluster is not None:
        return _connect_cluster(spec, cluster)
    if workers == 1:
        return nullcontext(lambda trials: ((trial, spec.run(trial)) for trial in trials))
    return _open_process_pool(spec, workers or loky.cpu_count())


def _run_trial(
    payload: bytes | Path, variant_payload: bytes | None, code_digest: str, trial: Trial
) -> tuple[Trial, Outcome]:
    if code_digest != hash_sources("**/*.py"):
        raise InputError("A worker has another version of dispatchlab. Install the same one everywhere.")
    return trial, deserialise_spec(payload, variant_payload).run(trial)


def _run_local_trial(*arguments: Any) -> tuple[Trial, Outcome]:
    # Stop loky from collecting garbage every second, or restarting a worker that maps a large table.
    loky.process_executor._MEMORY_LEAK_CHECK_DELAY = math.inf
    return _run_trial(*arguments)


def _has_plugins(spec: TrialSpec) -> bool:
    return any(
        builder.has_plugins for runner in spec.runners.values() for builder in runner.builders.values()
    )


def _create_pool(worker_count: int) -> loky.ProcessPoolExecutor:
    # Unlike multiprocessing, loky starts clean processes without running the user's script again.
    return loky.ProcessPoolExecutor(
        worker_count,
        timeout=_IDLE_TIMEOUT_S,
        initializer=reduce_collections,
        env=_SINGLE_THREAD_ENVIRONMENT,
    )


@contextmanager
def _open_process_pool(spec: TrialSpec, worker_count: int) -> Iterator[TrialExecutor]:
    """Run `spec` on `worker_count` processes: those of the previous study, unless either has a plug-in.

    A plug-in could leave state in a worker, or import a module that the user has since edited.
    """
    key = worker_count, get_cache_directory().absolute()
    pool = _idle_pools.pop(key, None) if not _has_plugins(spec) else None
    is_busy = False
    serialiser = SpecSerialiser(spec)

    def execute_trials(trials: Sequence[Trial]) -> Iterator[tuple[Trial, Outcome]]:
        nonlocal pool, is_busy
        pending = dict.fromkeys(trials)
        restart_count = 0
        is_busy = True
        while pending:
            pool = pool or _create_pool(worker_count)
            try:
                futures = [
                    pool.submit(
                        _run_local_trial,
                        payload_path,
                        serialiser.serialise_variant(trial.variant),
                        hash_sources("**/*.py"),
                        trial,
                    )
                    for trial in pending
                ]
                for future in as_completed(futures):
                    trial, outcome = future.result()
                    del pending[trial]
                    restart_count = 0
                    yield trial, outcome
            except BrokenExecutor:
                pool.shutdown(kill_workers=True)
                pool = None
                if (restart_count := restart_count + 1) == _MAX_RESTARTS:
                    raise WorkerError(_WORKER_FAILURE_MESSAGE) from None
        is_busy = False

    with unwind_on_sigterm(), tempfile.TemporaryDirectory() as temporary_directory:
        payload_path = Path(temporary_directory, "spec")
        try:
            payload_path.write_bytes(serialiser.serialise_spec())
            yield execute_trials
        finally:
            if pool and (is_busy or _has_plugins(spec) or _idle_pools.setdefault(key, pool) is not pool):
                pool.shutdown(kill_workers=True)


@contextmanager
def _connect_cluster(spec: TrialSpec, address: str) -> Iterator[TrialExecutor]:
    try:
        import distributed
    except ImportError:
        raise InputError("--cluster needs Dask. Install dispatchlab with its 'cluster' extra.") from None
    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"--cluster is {address!r}, where no Dask scheduler answers ({error}). Check the address."
        ) from None

    def execute_trials(trials: Sequence[Trial]) -> Iterator[tuple[Trial, Outcome]]:
        code_digest = hash_sources("**/*.py")
        futures = [
            client.submit(
                _run_trial,
                payload,
                serialiser.serialise_variant(trial.variant),
                code_digest,
                trial,
                pure=False,
            )
            for trial in trials
        ]
        try:
            for future in distributed.as_completed(futures, loop=client.loop):
                yield future.result()
        except distributed.KilledWorker:
            raise WorkerError(_WORKER_FAILURE_MESSAGE) from None

    serialiser = SpecSerialiser(spec)
    with client:
        # A task, unlike scattered data, is recomputed by the scheduler if every worker that held it dies.
        payload = client.submit(bytes, serialiser.serialise_spec(), pure=False)
        yield execute_trials
