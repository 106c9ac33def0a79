"""When a job reaches its policy, and how long the platform tries to assign it. Common to all services."""

import math
from dataclasses import replace
from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field

from dispatchlab.inputs.outcomes.fitting import DirectFit
from dispatchlab.inputs.outcomes.stage_durations import NO_PATTERN
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import HOUR_S, Amount, Duration, Limit, Settings
from dispatchlab.sim.inputs import Cutoff, Inputs
from dispatchlab.sim.policy_api import Policy
from dispatchlab.sim.records import EXPIRED, REASONS, REJECTED, TIME_TOLERANCE_S

Spread = Annotated[Amount, Field(le=2)]  # The standard deviation of a logarithm.


class DispatchSettings(Settings):
    delay: Duration = 0
    delay_spread: Spread = 1
    timeout: Limit = math.inf


def apply_dispatch_timing[Kind: Inputs](
    inputs: Kind, settings: DispatchSettings, fit: DirectFit, policy_factory: partial[Policy]
) -> Kind:
    """Return `inputs` with the delays and the timeouts of `settings`.

    `fit` may have the delay's factor for each hour. Before its timeout, a job gets at least one decision of
    the policy that `policy_factory` creates.
    """
    open_s = inputs.jobs["open_s"]
    delay_s: Array | float = 0.0
    if settings.delay:
        pattern = fit.patterns.get("dispatch.delay", NO_PATTERN)
        hour_factors = pattern.hour_factors[(inputs.clock.to_clock_s(open_s) // HOUR_S % 24).astype(int)]
        job_factors = inputs.streams.draw_factors("dispatch delay", inputs.job_keys, settings.delay_spread)
        delay_s = settings.delay * hour_factors * job_factors
        inputs = replace(inputs, dispatch_delay_s=np.asarray(delay_s))
    if math.isfinite(settings.timeout):
        timeout_s = (
            max(settings.timeout, getattr(policy_factory(), "every", None) or 0) + 2 * TIME_TOLERANCE_S
        )
        cutoff = Cutoff(open_s + delay_s + timeout_s, REJECTED, REASONS[EXPIRED])
        inputs = replace(inputs, cutoffs=(*inputs.cutoffs, cutoff))
    return inputs
