// Collecting what is on the map at a time.
const FRAME_BUDGET_MS = 8; // For finding routes. A vehicle still without one is drawn on the straight line.
const TRAIL_DURATION = 900;

class FrameBuilder {
  constructor(encoded, columns) {
    this.encoded = encoded;
    this.columns = columns;
    this.roads = new Roads(columns);
    this.jobs = new Jobs(columns, encoded.lostDuration);
    this.batteries = columns.sessions ? new Batteries(columns, encoded.end) : null;
    this.fleet = new Fleet(columns, this.roads, this.jobs, this.batteries);
  }

  // Returns the location of `vehicle` at `time`, with its workload, route, station and charge.
  inspectVehicle(vehicle, time) {
    const { fleet, batteries, columns } = this;
    const workload = this.jobs.getWorkload(vehicle, time);
    const stops = workload.stops.map((stop) => ({ ...fleet.locateVehicle(vehicle, stop.time), ...stop }));
    return {
      ...fleet.locateVehicle(vehicle, time),
      ...workload,
      stops,
      route: fleet.traceRoute(vehicle, time - TRAIL_DURATION, time, stops.at(-1)?.time ?? time + 1),
      isOnBreak: fleet.breaks.containsTime(vehicle, time),
      station: columns.sessionStation?.[batteries.findSession(vehicle, time)],
      chargeKwh: columns.capacityKwh?.[vehicle] ? batteries.computeChargeKwh(fleet, vehicle, time) : null,
    };
  }

  listStations(vehiclesByState, time) {
    const { columns, roads } = this;
    const stations = this.encoded.stationIds.map((id, station) => {
      const node = columns.stationNode[station];
      return { id, x: roads.x[node], y: roads.y[node], plugCount: columns.stationPlugs[station], chargingCount: 0, queueingCount: 0 };
    });
    for (const [state, countName] of [[CHARGING, "chargingCount"], [QUEUEING, "queueingCount"]]) {
      for (const { vehicle } of vehiclesByState[state] ?? []) {
        const station = stations[columns.sessionStation[this.batteries.findSession(vehicle, time)]];
        if (station) station[countName]++;
      }
    }
    return stations;
  }

  // Returns each node of `frame` that has waiting or lost jobs, with their counts.
  listJobSites({ waitingNodes, lostNodes }) {
    const sites = new Map();
    for (const [nodes, countName] of [[waitingNodes, "waitingCount"], [lostNodes, "lostCount"]]) {
      for (const node of nodes) {
        if (!sites.has(node)) sites.set(node, { x: this.roads.x[node], y: this.roads.y[node], waitingCount: 0, lostCount: 0 });
        sites.get(node)[countName]++;
      }
    }
    return sites.values();
  }

  // Returns the frame at `time`. `isFleetShown` is by fleet, and `selectedVehicle` may be null.
  buildFrame(time, isFleetShown, selectedVehicle) {
    const { fleet, jobs, columns } = this;
    const vehiclesByState = this.encoded.states.map(() => []);
    const deadline = performance.now() + FRAME_BUDGET_MS;
    let mayRoute = true;
    let vehicleCount = 0;
    for (let vehicle = 0; vehicle < fleet.size; vehicle++) {
      if (vehicle % 16 === 0) mayRoute &&= performance.now() < deadline;
      if (!isFleetShown[columns.fleet[vehicle]]) continue;
      const location = fleet.locateVehicle(vehicle, time, mayRoute);
      if (location.state === OFF_SHIFT) continue;
      vehiclesByState[location.state].push(location);
      vehicleCount++;
    }
    return {
      time,
      vehiclesByState,
      vehicleCount,
      isComplete: mayRoute,
      waitingNodes: jobs.listWaitingNodes(time, isFleetShown),
      lostNodes: jobs.listLostNodes(time, isFleetShown),
      stations: this.listStations(vehiclesByState, time),
      selection: selectedVehicle === null ? null : this.inspectVehicle(selectedVehicle, time),
    };
  }
}
