"""Load a scenario's delivery-time model from a directory, or train it on simulated earlier days."""

import math
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dispatchlab.inputs.demand.recorded import RecordedDemand
from dispatchlab.predictors.stages import extract_delivery_records
from dispatchlab.predictors.storage import read_model_of_kind
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError
from dispatchlab.runtime.settings import DAY_S
from dispatchlab.scenarios.leakage import check_trained_outside
from dispatchlab.scenarios.service_builder import ServiceBuilder, TrainingSkipped

if TYPE_CHECKING:
    from dispatchlab.predictors.delivery import DeliveryTimeModel

_KEY = "predictors.delivery_time"


def prepare_delivery_model(builder: ServiceBuilder) -> DeliveryTimeModel | None:
    """Load or train the delivery-time model of `builder`. Return None if it has none or may not train."""
    choice = builder.scenario.predictors.delivery_time
    demand = builder.data.demand
    if builder.data.instance or choice in ("constant", "oracle"):
        return None
    from dispatchlab.predictors.delivery import DeliveryTimeModel

    # Ready times are the only recorded outcomes that a run replays. The other stages are simulated.
    has_ready_times = isinstance(demand, RecordedDemand) and np.isfinite(demand.rows.details.kitchen_s).any()
    if isinstance(choice, Path):
        _, arrays = read_model_of_kind(choice, "delivery-time", _KEY)
        if has_ready_times and "training_intervals_s" in arrays:  # Release 0.1.0 did not store them.
            assert isinstance(demand, RecordedDemand)
            check_trained_outside(demand, arrays["training_intervals_s"], f"{_KEY} is {choice}")
        return DeliveryTimeModel.from_arrays(arrays)
    if has_ready_times:
        raise InputError(
            f"{_KEY} is 'xgboost', but days simulated from this log would hold its own ready times, which is "
            "foresight. Run 'dispatchlab train delivery-time' on other days' orders, and give that directory."
        )
    with suppress(TrainingSkipped):
        return DeliveryTimeModel.from_arrays(
            builder.load_or_train_model("delivery", lambda: _train_model(builder))
        )
    return None


def _train_model(builder: ServiceBuilder) -> dict[str, Array]:
    from dispatchlab.predictors.delivery import DeliveryTimeModel

    day_s = math.ceil(builder.span.window.drain_end_s / DAY_S) * DAY_S
    daily_records = []
    for day in builder.training_replications:
        inputs: Any = builder.build_inputs(day)
        daily_records.append(extract_delivery_records(builder.simulate(inputs), inputs.orders, day * day_s))
    deliveries, timeline = (
        type(parts[0])(
            *(None if column[0] is None else np.concatenate(column) for column in zip(*parts, strict=True))
        )
        for parts in zip(*daily_records, strict=True)
    )
    return DeliveryTimeModel.fit(deliveries, timeline).to_arrays()
