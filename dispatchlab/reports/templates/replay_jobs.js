// The jobs: which are waiting or lost at a time, and which a vehicle has.
class Jobs {
  constructor(columns, lostDuration) {
    this.columns = columns;
    this.lostDuration = lostDuration;
    this.firstJob = computeOffsets(columns.jobs);
    this.pickup = accumulateSteps(columns.jobPickupStep);
    this.ready = addColumns(this.pickup, columns.jobWait, -1);
    this.assigned = addColumns(this.ready, columns.jobAssignmentDelay);
    this.dropoff = addColumns(this.pickup, columns.jobRide);
    this.unloaded = addColumns(this.dropoff, columns.jobUnloading);
    this.maxWait = columns.jobWait.reduce((a, b) => Math.max(a, b), 0);
    this.lostReady = accumulateSteps(columns.lostReadyStep);
    this.aboardIntervals = new Intervals(this.firstJob, this.pickup, this.unloaded);
    this.assignedIntervals = new Intervals(this.firstJob, this.assigned, this.pickup);
  }

  // Returns the node of each job that is ready at `time` and is picked up later. `isFleetShown` is by fleet.
  listWaitingNodes(time, isFleetShown) {
    const { firstJob, pickup, ready, columns } = this;
    const nodes = [];
    for (let vehicle = 0; vehicle < columns.jobs.length; vehicle++) {
      if (!isFleetShown[columns.fleet[vehicle]]) continue;
      let job = findRowAfter(firstJob, vehicle, pickup, time);
      for (; job < firstJob[vehicle + 1] && pickup[job] <= time + this.maxWait; job++) {
        if (ready[job] <= time) nodes.push(columns.jobNode[job]);
      }
    }
    return nodes;
  }

  // Returns the node of each job that became ready in the `lostDuration` up to `time`, and is never picked up.
  listLostNodes(time, isFleetShown) {
    const { lostReady, columns } = this;
    const nodes = [];
    let job = findRowAfter([0, lostReady.length], 0, lostReady, time - this.lostDuration);
    for (; lostReady[job] <= time; job++) {
      if (isFleetShown[columns.lostFleet[job]]) nodes.push(columns.lostNode[job]);
    }
    return nodes;
  }

  // Returns the load of `vehicle` at `time`, its counts of jobs, and the stops that remain for those jobs.
  getWorkload(vehicle, time) {
    const jobs = listRows(this.firstJob, vehicle).filter((job) => this.assigned[job] <= time && time < this.unloaded[job]);
    const aboard = jobs.filter((job) => this.pickup[job] <= time);
    const stops = jobs.flatMap((job) => [{ kind: "pickup", time: this.pickup[job] }, { kind: "drop-off", time: this.dropoff[job] }]);
    return {
      load: aboard.reduce((load, job) => load + this.columns.jobSize[job], 0),
      aboardCount: aboard.length,
      assignedCount: jobs.length - aboard.length,
      stops: stops.filter((stop) => time < stop.time && stop.time < NEVER).sort((a, b) => a.time - b.time),
    };
  }
}
