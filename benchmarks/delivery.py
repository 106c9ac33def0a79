"""CPU time of the delivery-time predictor on simulated logs: `python -m benchmarks.delivery [ROWS...]`.

The baseline for a dispatch is the same trees queried through a DataFrame, as is usual with XGBoost.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import xgboost

import dispatchlab
from benchmarks.measuring import measure_cpu_s
from dispatchlab.predictors.delivery import DeliveryTimeModel
from tests.support.delivery_logs import simulate_deliveries, simulate_delivery_table


def predict_from_dataframe(model: DeliveryTimeModel, inputs: np.ndarray) -> None:
    """Predict each stage of `model` for `inputs` through a DataFrame, as the baseline."""
    for stage in model.stages.values():
        stage.median.predict(xgboost.DMatrix(pd.DataFrame(inputs), nthread=1), validate_features=False)


def measure_batches(model: DeliveryTimeModel) -> None:
    """Print the time that `model` takes for batches of several sizes."""
    print("rows  one median  five medians  with p90  five medians by DataFrame  (ms a dispatch)")
    for row_count in (1, 30, 300):
        predict = partial(model.predict, simulate_deliveries(row_count, seed=1)[0])
        inputs = np.random.default_rng(0).random((row_count, model.stages["kitchen"].median.num_features()))
        calls = partial(predict, ["kitchen"], False), partial(predict, p90=False), predict
        times_ms = [
            1000 * measure_cpu_s(call, 100)
            for call in (*calls, partial(predict_from_dataframe, model, inputs))
        ]
        print("{:4}  {:10.2f}  {:12.2f}  {:8.2f}  {:25.2f}".format(row_count, *times_ms))


def measure_training(row_count: int) -> None:
    """Print the times to fit, train and predict on a simulated log of `row_count` rows."""
    fit_s = measure_cpu_s(partial(DeliveryTimeModel.fit, *simulate_deliveries(row_count)[:2]))
    with tempfile.TemporaryDirectory() as directory:
        log, model_directory, out = (Path(directory, name) for name in ("log.csv", "model", "out.csv"))
        simulate_delivery_table(row_count).to_csv(log, index=False)
        train_s = measure_cpu_s(partial(dispatchlab.train, "delivery-time", log, out=model_directory))
        predict_s = measure_cpu_s(partial(dispatchlab.predict, model_directory, log, out=out))
    print(
        f"{row_count:,} rows, five stages: fit {fit_s:.1f} s, "
        f"train {train_s:.1f} s, predict {predict_s:.1f} s"
    )


if __name__ == "__main__":
    measure_batches(DeliveryTimeModel.fit(*simulate_deliveries(20_000)[:2]))
    for size in sys.argv[1:] or (20_000, 1_000_000):
        measure_training(int(size))
