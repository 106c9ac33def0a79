"""One fleet for several services: merging their inputs into one simulation, and splitting its log."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from dispatchlab.runtime.cache import Array
from dispatchlab.sim.inputs import Inputs, Window
from dispatchlab.sim.log import Log
from dispatchlab.sim.records import TRUTH
from dispatchlab.sim.walking import NO_WALKING, Walking


def merge_inputs(all_inputs: Sequence[Inputs]) -> Inputs:
    """Return the jobs of all services in `all_inputs`, with the fleet and the traffic of the first.

    The fleet has the shortest driving hours of any service, and queues for the resources of all.
    """
    service_indices = np.repeat(np.arange(len(all_inputs)), [len(inputs.jobs) for inputs in all_inputs])
    jobs = np.concatenate([inputs.jobs for inputs in all_inputs])
    order = np.argsort(jobs["open_s"], kind="stable")
    jobs["service"] = service_indices
    cutoffs = []
    for service_index, inputs in enumerate(all_inputs):
        for cutoff in inputs.cutoffs:
            at_s = np.full(len(jobs), np.inf)
            at_s[service_indices == service_index] = cutoff.at_s
            cutoffs.append(cutoff._replace(at_s=at_s[order]))
    working_window = Window.enclose_windows([inputs.working_window for inputs in all_inputs])
    return Inputs(
        *(
            all_inputs[0].network,
            Window.enclose_windows([inputs.window for inputs in all_inputs]),
            all_inputs[0].fleet,
            jobs[order],
        ),
        job_ids=np.concatenate([inputs.job_ids.astype(str) for inputs in all_inputs])[order],
        streams=all_inputs[0].streams,
        cutoffs=tuple(cutoffs),
        traffic=all_inputs[0].traffic,
        clock=all_inputs[0].clock,
        hours=min(inputs.hours for inputs in all_inputs),
        resources=tuple(resource for inputs in all_inputs for resource in inputs.resources),
        truth=np.concatenate([_get_truth_records(inputs) for inputs in all_inputs])[order],
        slot_period_s=working_window[1:3] if any(inputs.slot_period_s for inputs in all_inputs) else None,
        walking=_merge_walking(all_inputs, order),
        dispatch_delay_s=np.concatenate(
            [
                np.resize(inputs.dispatch_delay_s, len(inputs.jobs)) for inputs in all_inputs
            ]  # Empty gives zeros.
        )[order],
    )


def _merge_walking(all_inputs: Sequence[Inputs], order: Array) -> Walking:
    """Return the walking of the one service in `all_inputs` that has any, for all their jobs in `order`."""
    walks = [np.resize(inputs.walking.walks, len(inputs.jobs)) for inputs in all_inputs]  # Empty gives zeros.
    for inputs in all_inputs:
        if len(inputs.walking.walks):
            return inputs.walking._replace(walks=np.concatenate(walks)[order])
    return NO_WALKING


def _get_truth_records(service_inputs: Inputs) -> Array:
    if len(service_inputs.truth):
        return service_inputs.truth
    truth = np.zeros(len(service_inputs.jobs), TRUTH)
    truth[["ready_s", "unloading_s", "parking_s"]] = service_inputs.jobs[
        ["ready_s", "unloading_s", "pickup_approach_s"]
    ]
    return truth


def reindex_inputs(service_inputs: Inputs, merged_inputs: Inputs, service_index: int) -> Inputs:
    """Return `merged_inputs` with the per-job columns of `service_inputs` in the rows of `service_index`.

    The other rows of those columns are zero.
    """
    is_in_service = merged_inputs.jobs["service"] == service_index

    def expand_column(column: Any) -> Any:
        if isinstance(column, tuple):
            return column._make(map(expand_column, column))  # type: ignore[attr-defined]
        expanded = np.zeros(len(is_in_service), column.dtype)
        expanded[is_in_service] = column
        return expanded

    common_fields = {field.name: getattr(merged_inputs, field.name) for field in fields(Inputs)}
    return replace(
        service_inputs,
        **common_fields,
        **{name: expand_column(getattr(service_inputs, name)) for name in service_inputs.PER_JOB},
    )


def extract_service_log(log: Log, service_inputs: Inputs, service_index: int) -> Log:
    """Return the part of `log` for `service_index`, whose inputs are `service_inputs`.

    Idle moves and expenses belong to the first service.
    """
    is_in_service = log.jobs["service"] == service_index
    legs, busy_periods = (
        entries[entries["service"] == service_index] for entries in (log.legs, log.busy_periods)
    )
    inputs = replace(service_inputs, fleet=log.inputs.fleet, traffic=log.inputs.traffic)
    if len(inputs.walking.walks):
        inputs = replace(inputs, walking=inputs.walking._replace(walks=log.walks[is_in_service]))
    return Log(
        inputs,
        log.jobs[is_in_service],
        log.planned_s[is_in_service],
        log.reasons,
        legs,
        busy_periods,
        (log.service_records[service_index],),
        combined_log=log,
        energy=log.energy,
        expenses=log.expenses[: 0 if service_index else None],
    )
