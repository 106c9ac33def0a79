"""Generated demand: its distribution in time and space, and its reproducibility."""

import numpy as np
import pandas as pd
import pytest

import dispatchlab
from tests.support.sample_tables import (
    KM,
    LAT,
    LON,
    find_missing_parts,
    get_input_error,
    make_location,
    make_scenario,
    run_log,
)

LINE = {"points": pd.DataFrame([{"point_id": number, **make_location(number / 20)} for number in range(161)])}
DISTRICTS = [
    {"kind": kind, "radius_m": 300, **make_location(km)}
    for kind, km in (("homes", 1), ("offices", 3), ("station", 5), ("nightlife", 7))
]


def generate_jobs(requests, generate=(), **demand):
    return run_log(None, LINE, {"size": 0}, generate={"requests": requests, **dict(generate)}, **demand).jobs


@pytest.fixture(scope="module")
def day():
    return generate_jobs(6000, {"districts": DISTRICTS})


@pytest.mark.parametrize(
    ("km", "hour", "arriving"),
    [(3, 8, True), (3, 17, False), (1, 8, False), (1, 17, True), (7, 20, True), (7, 0, False)],
)
def test_district_net_flow_depends_on_hour(day, km, hour, arriving):
    hour_jobs = day[day["ready_s"] // 3600 == hour]
    departure_count, arrival_count = (
        ((hour_jobs[f"{end}_lat"] - LAT) / KM - km).abs().lt(1).sum() for end in ("pickup", "dropoff")
    )
    assert arrival_count > 2 * departure_count if arriving else departure_count > 2 * arrival_count


def test_weekday_profile_has_peaks_and_flat_profile_is_uniform(day):
    weekday, flat = (
        np.histogram(jobs["ready_s"], 24, (0, 86_400))[0]
        for jobs in (day, generate_jobs(6000, {"rhythm": "flat"}))
    )
    assert weekday.sum() == flat.sum() == 6000
    assert min(weekday[8], weekday[17]) > 1.3 * weekday[12] > 3 * weekday[3]
    assert flat.tolist() == pytest.approx([250] * 24, abs=4 * 250**0.5)


def test_party_sizes_match_configured_shares():
    shares = generate_jobs(2000, {"party_sizes": {1: 3, 5: 1}})["size"].value_counts(normalize=True)
    assert shares.to_dict() == pytest.approx({1: 0.75, 5: 0.25}, abs=0.03)


def test_request_count_excludes_lead_in():
    jobs = generate_jobs(400, {"rhythm": "flat"}, start="23:00", end="01:00")
    assert jobs["measured"].value_counts().to_dict() == {True: 400, False: 100}
    assert jobs["ready_s"].between(22.5 * 3600, 25 * 3600).all()


def test_start_at_24_00_selects_next_day():
    assert generate_jobs(50, start="24:00")["measured"].sum() == 50


def test_smaller_scale_is_a_subset_of_a_larger_one():
    small, large = (
        set(
            generate_jobs(100, scale=scale, start="08:00")[
                ["job_id", "ready_s", "origin", "size"]
            ].itertuples(False)
        )
        for scale in (0.5, 2)
    )
    assert small < large


def test_seed_determines_demand():
    values = make_scenario(None, {"city": {"size_km": 2}}, {"size": 5}, generate={"requests": 50})
    first, repeated, other = (dispatchlab.run(values, seed=seed).jobs for seed in (1, 1, 2))
    assert first.equals(repeated)
    assert set(first["ready_s"]).isdisjoint(other["ready_s"])


@pytest.mark.parametrize("points", [1, 2])
def test_demand_can_be_generated_on_the_smallest_networks(points):
    result = run_log(None, {"points": LINE["points"].head(points)}, generate={"requests": 10})
    assert result.metrics["rides"]["served_share"] == 1


@pytest.mark.parametrize(
    ("network", "demand", "parts"),
    [
        ({}, {"generate": {"requests": 5}}, ["network", "'city'"]),
        (
            LINE,
            {"generate": {"requests": 10**6}, "scale": 100, "lead_in": "0s"},
            ["100,000,000", "20,000,000"],
        ),
        (
            LINE,
            {"generate": {"requests": 5, "districts": [{"kind": "homes", "lon": LAT, "lat": LON}]}},
            ["generate.districts", "lon=40.7", "swapped"],
        ),
    ],
)
def test_invalid_generator_is_rejected(network, demand, parts):
    assert not find_missing_parts(get_input_error(None, network, **demand), *parts)
