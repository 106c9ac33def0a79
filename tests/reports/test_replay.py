"""The replay in a run's report, checked in a browser against the run's own tables."""

import json
import shutil
from contextlib import ExitStack
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

import dispatchlab
from dispatchlab import InputError
from dispatchlab.reports import presenter, replay
from tests.support import electric_factory, freight_factory
from tests.support.city_scenario import build_city_scenario
from tests.support.simulation_factory import build_ring_graph, build_roster_table, run_ride_scenario

DESKTOP_WIDTH = 1280
PHONE_WIDTH = 390
EIGHT_S = 8 * 3600
MARKUP = "</script><img src=x onerror=\"document.title='ran'\">" + 60 * "W"
STATION = {"station_id": "centre", "lon": -30.0, "lat": 40.0, "plug_count": 1, "power_kw": 50}
BATTERY = {"capacity_kwh": 12, "idle_kw": 2, "initial_soc": 0.6}
POOLING = {"rides.policy": "pool", "rides.fleet.size": 12}
RUN_FACTORIES = {
    "pool": lambda: dispatchlab.run(build_city_scenario(), overrides=POOLING),
    "electric": lambda: dispatchlab.run(
        build_city_scenario() | {"charging": {"stations": [STATION]}},
        overrides={"rides.fleet.size": 6, "rides.fleet.battery": BATTERY},
    ),
    "freight": lambda: dispatchlab.run(freight_factory.make_congested_scenario(0, "nearest", 25, 4)),
}

at_both_widths = pytest.mark.parametrize("width", [DESKTOP_WIDTH, PHONE_WIDTH])


@cache
def get_run(name):
    return RUN_FACTORIES[name]()


@cache
def get_report(name):
    return presenter.render_page(get_run(name))


class ReplayPage:
    """The replay on the browser page `page`, operated through its controls."""

    def __init__(self, page):
        self.page = page
        self.devtools = page.context.new_cdp_session(page)

    def get_part(self, name):
        return self.page.locator(f"#replay [data-part={name}]")

    def evaluate(self, expression):
        """Return `expression`, in which `player` is defined, once pending frames have been drawn."""
        wait = "await new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"
        return self.page.evaluate(f"replay.then(async player => {{ {wait}; return {expression}; }})")

    def seek_time(self, time_s):
        self.get_part("time").fill(str(int(time_s)))

    def select_vehicle(self, label):
        self.get_part("vehicle").select_option(label=label)

    def read_values(self, attribute):
        """Return the text of each visible element with the data `attribute`, by that attribute's value."""
        entries = self.evaluate(
            f"""[...document.querySelectorAll('#replay [data-{attribute}]')]
            .filter(each => each.checkVisibility()).map(each => [each.dataset.{attribute}, each.innerText])"""
        )
        return dict(entries)

    def read_view(self):
        return self.evaluate("['centreX', 'centreY', 'scale'].map(name => player.viewport[name])")

    def find_screen_point(self, location):
        """Return the point in the window of the JavaScript expression `location`."""
        self.get_part("map").scroll_into_view_if_needed()
        box = self.get_part("map").bounding_box()
        x, y = self.evaluate(
            f"[player.viewport.toScreenX({location}.x), player.viewport.toScreenY({location}.y)]"
        )
        return box["x"] + x, box["y"] + y

    def find_map_centre(self):
        return self.find_screen_point("({x: player.viewport.centreX, y: player.viewport.centreY})")

    def drag_fingers(self, starts, ends):
        """Move a finger from each of the points `starts` to the matching one of `ends`."""
        for step, points in enumerate(np.linspace(starts, ends, 6).tolist()):
            touches = [{"x": x, "y": y, "id": index} for index, (x, y) in enumerate(points)]
            event = {"type": "touchMove" if step else "touchStart", "touchPoints": touches}
            self.devtools.send("Input.dispatchTouchEvent", event)
        self.devtools.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    def assert_legible(self):
        sizes = self.evaluate(
            """[...document.querySelectorAll('#replay *')].filter(each => each.checkVisibility()).map(each =>
            [each.getBoundingClientRect().right, parseFloat(getComputedStyle(each).fontSize)])"""
        )
        right_edges, font_sizes = np.transpose(sizes)
        assert right_edges.max() <= self.page.viewport_size["width"]
        assert font_sizes.min() >= 11


@pytest.fixture
def open_replay(browser, tmp_path):
    """A function that opens a report offline. It must log no error and request no external resource."""
    errors = []

    def open_report(report, width=DESKTOP_WIDTH, has_scripts=True):
        path = tmp_path / "page.html"
        path.write_text(report, encoding="utf-8")
        page = pages.enter_context(
            browser.new_page(
                offline=True,
                viewport={"width": width, "height": 800},
                has_touch=width == PHONE_WIDTH,
                java_script_enabled=has_scripts,
            )
        )
        page.on("pageerror", errors.append)
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("request", lambda sent: sent.url.startswith(("file:", "data:")) or errors.append(sent.url))
        page.goto(path.as_uri())
        return ReplayPage(page)

    with ExitStack() as pages:
        yield open_report
    assert not errors


def format_clock(time_s):
    return f"{pd.Timestamp(round(time_s), unit='s'):%H:%M:%S}"


def select_active_rows(table, start_column, end_column, time_s):
    return table[(table[start_column].round() <= time_s) & (time_s < table[end_column].round())]


def compute_midpoint_s(row):
    return round((row["depart_s"] + row["arrive_s"]) / 2)


@at_both_widths
def test_details_of_selected_vehicle_equal_log(open_replay, width):
    run = get_run("pool")
    view = open_replay(get_report("pool"), width)
    legs = run.legs.query("depart_s > 7 * 3600 and arrive_s < 10 * 3600 and arrive_s - depart_s > 10")
    samples = legs.groupby("load").sample(1, random_state=0)
    assert len(samples) > 3
    for _, leg in samples.iterrows():
        time_s = compute_midpoint_s(leg)
        view.seek_time(time_s)
        view.select_vehicle(f"Vehicle {leg['vehicle_id']}")
        details = view.read_values("detail")
        jobs = run.jobs[run.jobs["vehicle_id"] == leg["vehicle_id"]]
        aboard = select_active_rows(jobs, "pickup_s", "dropoff_s", time_s)
        assigned = select_active_rows(jobs, "assigned_s", "pickup_s", time_s)
        stops = [(time, "drop-off") for time in aboard["dropoff_s"]]
        next_s, next_kind = min(stops + [(time, "pickup") for time in assigned["pickup_s"]])
        assert details == {
            "type": "car",
            "state": "carrying" if leg["load"] else "fetching",
            "load": f"{leg['load']:g} of 4",
            "aboard": f"{len(aboard)} request{'s' * (len(aboard) != 1)}",
            "assigned": f"{len(assigned)} request{'s' * (len(assigned) != 1)}",
            "next": f"{next_kind} at {format_clock(next_s)}",
        }
    view.assert_legible()


def test_counts_equal_log(open_replay):
    run = get_run("pool")
    view = open_replay(get_report("pool"))
    lost_s = run.jobs.loc[run.jobs["pickup_s"].isna(), "ready_s"].round()
    for time_s in lost_s[lost_s > 7 * 3600].quantile([0.2, 0.5, 0.8], "nearest"):
        view.seek_time(time_s)
        counts = {name: int(text) for name, text in view.read_values("count").items()}
        assert view.get_part("clock").inner_text() == format_clock(time_s)
        assert counts.pop("waiting") == len(select_active_rows(run.jobs, "ready_s", "pickup_s", time_s))
        assert counts.pop("lost") == lost_s.between(time_s - 599, time_s).sum() > 0
        aboard = select_active_rows(run.jobs, "pickup_s", "dropoff_s", time_s)
        assert counts["carrying"] == aboard["vehicle_id"].nunique()
        assert sum(counts.values()) == 12


@at_both_widths
def test_pointer_selects_vehicle(open_replay, width):
    view = open_replay(get_report("pool"), width)
    location = "player.frame.vehiclesByState[0].toSorted((a, b) => a.x - b.x)[0]"
    vehicle_index = view.evaluate(f"{location}.vehicle")
    x, y = view.find_screen_point(location)
    if width == PHONE_WIDTH:
        view.page.touchscreen.tap(x - 15, y)
    else:
        view.page.mouse.move(x - 3, y)
        assert not view.read_values("detail")
        assert view.get_part("tooltip").inner_text().startswith(f"Vehicle {vehicle_index}: carrying")
        view.page.mouse.click(x - 3, y)
    assert view.read_values("detail")["state"].startswith("carrying")
    assert view.get_part("vehicle").input_value() == str(vehicle_index)
    view.get_part("map").click(position={"x": 5, "y": 5})
    assert not view.read_values("detail")


def test_keyboard_selects_vehicle_and_moves_map(open_replay):
    view = open_replay(get_report("pool"))
    x, y, scale = view.read_view()
    for key in ("+", "ArrowRight", "Enter"):
        view.get_part("map").press(key)
    assert view.read_view() == pytest.approx([x + 60 / (1.6 * scale), y, 1.6 * scale])
    assert view.read_values("detail")
    view.get_part("map").press("Escape")
    assert not view.read_values("detail")
    view.get_part("vehicle").press("ArrowDown")
    assert view.evaluate("player.frame.selection.vehicle") == 0


@at_both_widths
def test_map_follows_vehicle_until_it_is_dragged(open_replay, width):
    leg = get_run("pool").legs.query("depart_s > 8 * 3600 and distance_m > 1000").iloc[0]
    view = open_replay(get_report("pool"), width)
    view.seek_time(leg["depart_s"])
    view.select_vehicle(f"Vehicle {leg['vehicle_id']}")
    view.get_part("follow").check()
    first_view = view.read_view()
    view.get_part("play").click()
    view.page.wait_for_function(
        "clock => document.querySelector('[data-part=clock]').textContent > clock",
        arg=format_clock(leg["depart_s"] + 20),
    )
    view.get_part("play").click()
    assert view.read_view()[:2] != first_view[:2]
    x, y = view.find_map_centre()
    assert view.find_screen_point("player.frame.selection") == pytest.approx((x, y))
    view.page.mouse.move(x, y)
    view.page.mouse.down()
    view.page.mouse.move(x + 30, y)
    view.page.mouse.up()
    assert view.find_screen_point("player.frame.selection") == pytest.approx((x + 30, y), abs=1)
    assert not view.get_part("follow").is_checked()


def test_route_is_the_one_driven(open_replay, tmp_path):
    """On a one-way ring, a vehicle that drives to the previous node is on the far side at half time."""
    run = run_ride_scenario(build_ring_graph(9), [(0, 1, 0)], [1], max_wait="none")
    with pytest.raises(InputError, match="not a whole result directory"):
        dispatchlab.report(tmp_path)
    run.write(tmp_path)
    view = open_replay(dispatchlab.report(tmp_path).read_text(encoding="utf-8"))
    view.seek_time(compute_midpoint_s(run.legs.iloc[0]))
    view.select_vehicle("Vehicle 0")
    selection = view.evaluate("player.frame.selection")
    nodes = np.transpose(view.evaluate("['x', 'y'].map(axis => [...player.frameBuilder.roads[axis]])"))

    def list_node_ids(points):
        indices = [np.linalg.norm(nodes - point, axis=1).argmin() for point in points]
        return list(dict.fromkeys(run.map.node_ids[indices]))

    assert list_node_ids(selection["route"]["behind"]) == [1, 2, 3, 4, 5]
    assert list_node_ids(selection["route"]["ahead"]) == [5, 6, 7, 8, 0]
    assert list_node_ids([(stop["x"], stop["y"]) for stop in selection["stops"]]) == [0]


@at_both_widths
def test_wheel_scrolls_page_and_zooms_only_with_control_key(open_replay, width):
    view = open_replay(get_report("pool"), width)
    view.page.mouse.move(*view.find_map_centre())
    first_view = view.read_view()
    scroll_y = view.evaluate("scrollY")
    view.page.mouse.wheel(0, 100)
    view.page.wait_for_function(f"scrollY == {scroll_y + 100}")
    assert view.read_view() == first_view
    view.page.keyboard.down("Control")
    view.page.mouse.wheel(0, -100)
    assert view.read_view()[2] > first_view[2]
    assert view.evaluate("scrollY") == scroll_y + 100


def test_two_fingers_zoom_map_and_one_scrolls_page(open_replay):
    view = open_replay(get_report("pool"), PHONE_WIDTH)
    x, y = view.find_map_centre()
    centre_x, centre_y, scale = view.read_view()
    scroll_y = view.evaluate("scrollY")
    view.drag_fingers([(x - 30, y), (x + 30, y)], [(x - 90, y + 40), (x + 90, y + 40)])
    pinched_view = view.read_view()
    assert pinched_view == pytest.approx([centre_x, centre_y - 40 / (3 * scale), 3 * scale], rel=0.01)
    assert view.evaluate("scrollY") == scroll_y
    view.drag_fingers([(x, y + 80)], [(x, y - 80)])
    view.page.wait_for_function(f"scrollY > {scroll_y + 100}")
    assert view.read_view() == pinched_view


def test_resize_keeps_view_unless_whole_map_is_fitted(open_replay):
    view = open_replay(get_report("pool"))
    fitted_view = view.read_view()
    view.get_part("in").click()
    view.get_part("map").press("ArrowDown")
    zoomed_view = view.read_view()
    view.page.set_viewport_size({"width": PHONE_WIDTH, "height": 600})
    assert view.read_view() == zoomed_view != fitted_view
    view.assert_legible()
    view.get_part("fit").click()
    view.page.set_viewport_size({"width": DESKTOP_WIDTH, "height": 800})
    assert view.read_view() == fitted_view


@at_both_widths
def test_sentence_replaces_player_without_scripts(open_replay, width):
    view = open_replay(get_report("pool"), width, has_scripts=False)
    assert "needs JavaScript" in view.page.inner_text("#replay")
    assert not view.get_part("player").is_visible()


def test_print_has_map_and_legend_without_controls(open_replay):
    view = open_replay(get_report("pool"))
    view.page.emulate_media(media="print")
    assert view.read_values("count")
    visible = {name: view.get_part(name).is_visible() for name in ("map", "clock", "play", "in", "fallback")}
    assert visible == {"map": True, "clock": True, "play": False, "in": False, "fallback": False}


def test_loaded_truck_is_carrying_while_it_rests_and_unloads(open_replay):
    run = get_run("freight")
    view = open_replay(get_report("freight"))
    legs = run.legs.assign(rest_start_s=run.legs.groupby("vehicle_id")["arrive_s"].shift())
    rest = legs.query("load > 0 and origin not in @run.jobs.origin and depart_s - rest_start_s > 600").iloc[0]
    job = run.jobs.loc[run.jobs["dropoff_s"].idxmin()]
    for vehicle_id, time_s, load in [
        (rest["vehicle_id"], rest["depart_s"] - 300, rest["load"]),
        (job["vehicle_id"], job["dropoff_s"] + job["unloading_s"] / 2, job["size"]),
    ]:
        view.seek_time(time_s)
        view.select_vehicle(f"Truck {vehicle_id}")
        details = view.read_values("detail")
        assert (details["state"], details["load"]) == ("carrying, stopped", f"{load:g} of 20 t")


@at_both_widths
def test_charge_and_station_equal_log(open_replay, width):
    run = get_run("electric")
    view = open_replay(get_report("electric"), width)
    session = run.charging.query("start_s - arrive_s > 60 and start_s > 7 * 3600").iloc[0]
    view.select_vehicle(f"Vehicle {session['vehicle_id']}")
    view.seek_time(session["start_s"] - 30)
    details = view.read_values("detail")
    assert details["state"] == "queueing at centre"
    assert details["charge"] == f"{session['start_soc']:.0%}, {12 * session['start_soc']:.1f} kWh"
    view.seek_time(session["start_s"] + 5)
    assert view.read_values("detail")["state"] == "charging at centre"
    view.page.mouse.move(*view.find_screen_point("player.frame.stations[0]"))
    queue = select_active_rows(run.charging, "arrive_s", "start_s", int(session["start_s"] + 5))
    assert view.read_values("count")["queueing"] == str(len(queue))
    assert f"centre: 1 of 1 plugs in use, {len(queue)} queueing" in view.get_part("tooltip").inner_text()
    view.assert_legible()


def test_reconstructed_charge_equals_energy_timeline(open_replay):
    """The timeline is computed from the batteries' settings, which the page does not have.

    Nor does it have the stays in a queue that ended with no plug, of which this run has two.
    """
    steps = get_run("electric").energy_timeline
    charges_kwh = open_replay(get_report("electric")).evaluate(
        f"""{steps["end_s"].tolist()}.map(time => [0, 1, 2, 3, 4, 5].map(
        vehicle => player.frameBuilder.inspectVehicle(vehicle, time).chargeKwh))"""
    )
    assert np.mean(charges_kwh, axis=1) / 12 == pytest.approx(steps["soc_mean"].to_numpy(), abs=0.005)
    assert np.min(charges_kwh, axis=1) / 12 == pytest.approx(steps["soc_min"].to_numpy(), abs=0.005)


def test_stranded_vehicle_is_shown_with_no_road_map_and_no_session(open_replay, tmp_path):
    """40 kWh last just over two hours at 19 kW. The request at 11:00 is lost."""
    run = electric_factory.run_electric_line({"dropoff_node": [5], "request_time": "11:00"}, {"idle_kw": 19})
    run.write(tmp_path)
    view = open_replay(dispatchlab.report(tmp_path).read_text(encoding="utf-8"))
    view.select_vehicle("Vehicle 0")
    view.seek_time(EIGHT_S + 3600)
    assert float(view.read_values("detail")["charge"].split()[1]) == pytest.approx(21, abs=0.15)
    view.seek_time(EIGHT_S + 3 * 3600)
    details = view.read_values("detail")
    assert (details["state"], details["charge"]) == ("stranded", "0%, 0.0 kWh")
    assert view.read_values("count")["lost"] == "1"
    view.page.mouse.move(*view.find_screen_point("player.frame.selection"))
    view.read_view()  # Waits for the frame.
    assert view.get_part("tooltip").inner_text().splitlines() == [
        "Vehicle 0: stranded",
        "Station 1: 0 of 1 plugs in use, 0 queueing",
        "0 waiting and 1 lost here",
    ]
    assert "250 m cell" in view.page.inner_text("#replay")


def test_types_and_station_ids_stay_text(open_replay):
    run = get_run("electric")
    run = replace(
        run,
        shifts=run.shifts.assign(vehicle_type=MARKUP),
        stations=run.stations.assign(station_id=MARKUP),
        charging=run.charging.assign(station_id=MARKUP),
    )
    view = open_replay(presenter.render_page(run), PHONE_WIDTH)
    session = run.charging.query("start_s > 7 * 3600").iloc[0]
    view.select_vehicle(f"Vehicle {session['vehicle_id']}")
    view.seek_time(session["start_s"] + 5)
    view.page.mouse.move(*view.find_screen_point("player.frame.stations[0]"))
    details = view.read_values("detail")
    assert (details["type"], details["state"]) == (MARKUP, f"charging at {MARKUP}")
    assert MARKUP in view.get_part("tooltip").inner_text()
    assert view.page.locator("#replay img").count() == 0
    view.assert_legible()


def test_drivers_ids_are_replaced_by_rows_of_shift_table():
    roster = build_roster_table([1, 2, 3], driver_id=["Jane Doe", "5550123", "2"])
    run = run_ride_scenario(build_ring_graph(9), [(0, 1, 0)], roster)
    encoded = replay.encode_replay(run)
    assert encoded["vehicleLabels"] == ["#0", "#1", "2"]
    assert run.shifts["vehicle_id"].tolist() == roster["driver_id"].tolist()
    assert "Jane" not in json.dumps(encoded)


def test_large_run_is_subsampled_and_says_so(open_replay, monkeypatch):
    monkeypatch.setattr(replay, "_MAX_VEHICLE_COUNT", 4)
    view = open_replay(presenter.render_page(get_run("pool")))
    counts = view.read_values("count")
    assert sum(int(counts[name]) for name in ("carrying", "fetching", "rebalancing", "idle")) == 4
    labels = view.get_part("vehicle").locator("option").all_inner_texts()
    assert labels[1:] == [f"Vehicle {index}" for index in (0, 3, 6, 9)]
    assert "One vehicle and one request in 3" in view.page.inner_text("#replay")


def test_released_result_replays_each_service(open_replay, shared, tmp_path):
    directory = shutil.copytree(shared / "released/0.1.0/results/run", tmp_path / "result")
    view = open_replay(dispatchlab.report(directory).read_text(encoding="utf-8"), PHONE_WIDTH)
    legs = dispatchlab.load(directory).legs.query("load > 0 and depart_s > 8.5 * 3600")
    for service, noun in {"rides": "Vehicle", "meals": "Courier", "freight": "Truck"}.items():
        leg = legs[legs["service"] == service].iloc[0]
        view.seek_time(compute_midpoint_s(leg))
        view.select_vehicle(f"{noun} {leg['vehicle_id']}")
        assert view.read_values("detail")["load"].startswith(f"{leg['load']:.4g} of")
    view.assert_legible()
    for service in ("rides", "meals"):
        view.page.locator("#replay").get_by_label(service).uncheck()
    assert set(view.evaluate("player.frame.vehiclesByState.flat().map(each => each.fleetIndex)")) == {2}
