// The batteries of an electric fleet: each one's session and charge at a time.
function computeOverlap(start, end, otherStart, otherEnd) {
  return Math.max(0, Math.min(end, otherEnd) - Math.max(start, otherStart));
}

class Batteries {
  // No standing vehicle uses energy after `drawEnd`.
  constructor(columns, drawEnd) {
    this.columns = columns;
    this.drawEnd = drawEnd;
    this.firstSession = computeOffsets(columns.sessions);
  }

  // Returns the session for which `vehicle` is at a station at `time`, or -1.
  findSession(vehicle, time) {
    const session = findRowAfter(this.firstSession, vehicle, this.columns.sessionEnd, time);
    return session < this.firstSession[vehicle + 1] && this.columns.sessionArrive[session] <= time ? session : -1;
  }

  // Returns the state of `vehicle` if it is at a station or has run out, or else null.
  getState(vehicle, time) {
    if (time >= this.columns.strandedAt[vehicle]) return STRANDED;
    const session = this.findSession(vehicle, time);
    if (session < 0) return null;
    return time < this.columns.sessionStart[session] ? QUEUEING : CHARGING;
  }

  // Returns the energy that `vehicle` of `fleet` used to drive from `start` to `end`, and its time standing on shift.
  measureUse(fleet, vehicle, start, end) {
    const { columns } = this;
    const shifts = listRows(fleet.shifts.offsets, vehicle).map((shift) => [
      Math.max(start, columns.shiftStart[shift]),
      Math.min(end, columns.shiftEnd[shift], this.drawEnd),
    ]).filter(([from, until]) => from < until);
    let drivenKwh = 0;
    let standingTime = shifts.reduce((sum, [from, until]) => sum + until - from, 0);
    for (const leg of listRows(fleet.firstLeg, vehicle)) {
      const overlap = computeOverlap(start, end, fleet.depart[leg], fleet.arrive[leg]);
      if (!overlap) continue;
      drivenKwh += columns.legEnergyWh[leg] / 1000 * overlap / columns.duration[leg];
      for (const shift of shifts) standingTime -= computeOverlap(...shift, fleet.depart[leg], fleet.arrive[leg]);
    }
    return { drivenKwh, standingTime };
  }

  // Returns the charge of `vehicle` of `fleet` at `time`. The log has it at each end of the run and of a session.
  // Between those, drives use their logged energy, and the remainder is spread over the time standing on shift.
  computeChargeKwh(fleet, vehicle, time) {
    const { columns, firstSession } = this;
    const capacityKwh = columns.capacityKwh[vehicle];
    const session = this.findSession(vehicle, time);
    if (session >= 0) {
      const chargedTime = time - columns.sessionStart[session];
      const share = chargedTime > 0 ? chargedTime / (columns.sessionEnd[session] - columns.sessionStart[session]) : 0;
      return capacityKwh * ((1 - share) * columns.sessionStartSoc[session] + share * columns.sessionEndSoc[session]);
    }
    if (time >= columns.strandedAt[vehicle]) return columns.finalKwh[vehicle];
    const next = findRowAfter(firstSession, vehicle, columns.sessionEnd, time);
    const [start, startKwh] = next > firstSession[vehicle]
      ? [columns.sessionEnd[next - 1], capacityKwh * columns.sessionEndSoc[next - 1]]
      : [-Infinity, columns.initialKwh[vehicle]];
    const [end, endKwh] = next < firstSession[vehicle + 1]
      ? [columns.sessionArrive[next], capacityKwh * columns.sessionStartSoc[next]]
      : [columns.strandedAt[vehicle], columns.finalKwh[vehicle]];
    const elapsed = this.measureUse(fleet, vehicle, start, time);
    const total = this.measureUse(fleet, vehicle, start, end);
    const standingShare = total.standingTime ? elapsed.standingTime / total.standingTime : 0;
    return Math.max(0, startKwh - elapsed.drivenKwh - standingShare * (startKwh - endKwh - total.drivenKwh));
  }
}
