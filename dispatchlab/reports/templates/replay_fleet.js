// The vehicles: each one's state, position and route at a time.
const [CARRYING, FETCHING, REBALANCING, IDLE] = [0, 1, 2, 3];
const [CHARGING, QUEUEING, STRANDED] = [4, 5, 6]; // Only an electric fleet has these states.
const OFF_SHIFT = -1;

class Fleet {
  // `batteries` is null unless the fleet is electric.
  constructor(columns, roads, jobs, batteries) {
    Object.assign(this, { columns, roads, jobs, batteries, size: columns.legs.length });
    this.firstLeg = computeOffsets(columns.legs);
    this.arrive = accumulateSteps(addColumns(columns.pause, columns.duration));
    this.depart = addColumns(this.arrive, columns.duration, -1);
    this.shifts = new Intervals(computeOffsets(columns.shifts), columns.shiftStart, columns.shiftEnd);
    this.breaks = new Intervals(computeOffsets(columns.breaks), columns.breakStart, columns.breakEnd);
    this.currentTraces = new Array(this.size).fill(null);
    this.routeTraces = new Map(); // By leg, for the last route that was listed.
  }

  // Returns the node at which `vehicle` is before `leg`.
  getOrigin(vehicle, leg) {
    return leg > this.firstLeg[vehicle] ? this.columns.destination[leg - 1] : this.columns.startNode[vehicle];
  }

  getStandingState(vehicle, time) {
    const chargingState = this.batteries?.getState(vehicle, time);
    if (chargingState) return chargingState;
    if (this.jobs.aboardIntervals.containsTime(vehicle, time)) return CARRYING;
    if (this.jobs.assignedIntervals.containsTime(vehicle, time)) return FETCHING;
    return this.shifts.containsTime(vehicle, time) ? IDLE : OFF_SHIFT;
  }

  // Returns the points of `leg`: along the roads if there are any and `mayRoute` is true, or else a straight line.
  traceLeg(vehicle, leg, mayRoute) {
    const ends = [this.getOrigin(vehicle, leg), this.columns.destination[leg]];
    const isRouted = mayRoute && this.roads.ticks.length && ends[0] !== ends[1];
    const { points, times } = isRouted ? this.roads.traceRoute(...ends) : { points: ends, times: [0, 1] };
    return { points, times, depart: this.depart[leg], arrive: this.arrive[leg], state: this.columns.state[leg] };
  }

  // Returns the state and position of `vehicle` at `time`. `mayRoute` is as for `traceLeg`.
  locateVehicle(vehicle, time, mayRoute = true) {
    const { roads, columns } = this;
    const fleetIndex = columns.fleet[vehicle];
    let trace = this.currentTraces[vehicle];
    if (!(trace && trace.depart <= time && time < trace.arrive)) {
      const leg = findRowAfter(this.firstLeg, vehicle, this.arrive, time);
      if (leg === this.firstLeg[vehicle + 1] || time < this.depart[leg]) {
        const node = this.getOrigin(vehicle, leg);
        const state = this.getStandingState(vehicle, time);
        return { vehicle, fleetIndex, state, x: roads.x[node], y: roads.y[node], isDriving: false };
      }
      trace = this.traceLeg(vehicle, leg, mayRoute);
      if (mayRoute) this.currentTraces[vehicle] = trace;
    }
    const { x, y } = roads.interpolatePosition(trace, (time - trace.depart) / (trace.arrive - trace.depart));
    return { vehicle, fleetIndex, state: trace.state, x, y, isDriving: true };
  }

  // Returns the [x, y] points that `vehicle` passed from `start` to `time`, and that it passes from then to `end`.
  // The route ahead includes all of a drive that is under way at `end`.
  traceRoute(vehicle, start, time, end) {
    const { roads, columns } = this;
    const traces = new Map();
    const position = this.locateVehicle(vehicle, time);
    const behind = [];
    const ahead = [[position.x, position.y]];
    let leg = findRowAfter(this.firstLeg, vehicle, this.arrive, start);
    for (; leg < this.firstLeg[vehicle + 1] && this.depart[leg] < end; leg++) {
      const trace = this.routeTraces.get(leg) ?? this.traceLeg(vehicle, leg, true);
      traces.set(leg, trace);
      trace.points.forEach((point, index) => {
        const passTime = this.depart[leg] + columns.duration[leg] * trace.times[index] / trace.times.at(-1);
        if (passTime >= start) (passTime <= time ? behind : ahead).push([roads.x[point], roads.y[point]]);
      });
    }
    this.routeTraces = traces;
    return { behind: [...behind, ahead[0]], ahead };
  }
}
