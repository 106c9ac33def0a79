"""The array interfaces of predictors reject columns of unequal length."""

import numpy as np
import pytest

from dispatchlab.predictors.delivery import DeliveryTimeModel
from dispatchlab.predictors.delivery_features import Deliveries, Timeline
from dispatchlab.predictors.destination.model import DestinationModel, Journeys

ROW_COUNT = 60


def build_columns(column_count, changed_index=None, row_count=ROW_COUNT):
    return [np.arange(row_count if index == changed_index else ROW_COUNT) for index in range(column_count)]


@pytest.mark.parametrize("row_count", [1, ROW_COUNT + 1])
@pytest.mark.parametrize("column_index", range(6))
def test_columns_of_unequal_length_are_rejected(column_index, row_count):
    columns = build_columns(6, column_index, row_count)
    model = DestinationModel.fit("bayes", Journeys(*build_columns(6)))
    for call in (
        lambda: DestinationModel.fit("bayes", Journeys(*columns)),
        lambda: model.guess(Journeys(*columns)),
        lambda: DeliveryTimeModel.fit(Deliveries(*columns), Timeline()),
        lambda: DeliveryTimeModel.fit(Deliveries(*build_columns(5)), Timeline(*columns)),
        lambda: DeliveryTimeModel(np.empty(0), {}).predict(Deliveries(*columns)),
    ):
        with pytest.raises(ValueError, match="equal length"):
            call()
