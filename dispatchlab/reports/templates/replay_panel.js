// The text beside and over the map: the clock, the counts, the selected vehicle's details and the tooltip.
// Users' text is only ever assigned as text content.
const NUMBER_FORMAT = new Intl.NumberFormat("en", { maximumSignificantDigits: 4 });

function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

class Panel {
  constructor(root, encoded, columns) {
    Object.assign(this, { root, encoded, columns });
    this.getPart = (name) => root.querySelector(`[data-part=${name}]`);
    this.getPart("vehicle").append(...encoded.vehicleLabels.map((_, vehicle) => new Option(this.formatName(vehicle), vehicle)));
  }

  getFleetTerms(vehicle) {
    return this.encoded.fleets[this.columns.fleet[vehicle]];
  }

  formatName(vehicle) {
    return `${this.getFleetTerms(vehicle).vehicle} ${this.encoded.vehicleLabels[vehicle]}`;
  }

  formatClock(time) {
    const { changes_s: changes, offsets_s: offsets } = this.encoded.clock;
    const clockTime = time + offsets[changes.filter((change) => change <= time).length];
    const day = this.encoded.end > 86400 ? `day ${Math.floor(clockTime / 86400) + 1}, ` : "";
    return day + new Date(clockTime * 1000).toISOString().slice(11, 19);
  }

  formatState({ state, isDriving, isOnBreak, station }) {
    if (state === OFF_SHIFT) return "off shift";
    const [name] = this.encoded.states[state];
    if (station >= 0) return `${name} at ${this.encoded.stationIds[station]}`;
    if (isOnBreak) return `${name}, on a break`;
    return !isDriving && (state === CARRYING || state === FETCHING) ? `${name}, stopped` : name;
  }

  // Returns the text of each detail of `selection`, by name. An empty one does not apply.
  formatDetails(selection) {
    const { vehicle, load, aboardCount, assignedCount, stops, chargeKwh } = selection;
    const { job, loadUnit } = this.getFleetTerms(vehicle);
    const { capacity, capacityKwh } = this.columns;
    const formatJobCount = (count) => `${count} ${job}${count === 1 ? "" : "s"}`;
    return {
      type: this.encoded.vehicleTypes[vehicle],
      state: this.formatState(selection),
      load: `${NUMBER_FORMAT.format(load)} of ${NUMBER_FORMAT.format(capacity[vehicle])}${loadUnit}`,
      aboard: formatJobCount(aboardCount),
      assigned: formatJobCount(assignedCount),
      charge: chargeKwh === null ? "" : `${Math.round(100 * chargeKwh / capacityKwh[vehicle])}%, ${chargeKwh.toFixed(1)} kWh`,
      next: stops.length ? `${stops[0].kind} at ${this.formatClock(stops[0].time)}` : "none",
    };
  }

  showFrame({ time, vehiclesByState, waitingNodes, lostNodes, selection }) {
    setText(this.getPart("clock"), this.formatClock(time));
    const counts = { waiting: waitingNodes.length, lost: lostNodes.length };
    this.encoded.states.forEach(([name], state) => { counts[name] = vehiclesByState[state].length; });
    for (const element of this.root.querySelectorAll("[data-count]")) setText(element, counts[element.dataset.count].toLocaleString("en"));
    this.root.toggleAttribute("data-has-selection", selection !== null);
    if (!selection) return;
    const details = this.formatDetails(selection);
    for (const element of this.root.querySelectorAll("[data-detail]")) {
      setText(element, details[element.dataset.detail]);
      element.parentElement.hidden = !element.textContent;
    }
  }

  // Describes the `location` of a vehicle, `station` and `jobSite`, beside `target` in `viewport`. Each may be null.
  showTooltip({ location, station, jobSite }, target, viewport) {
    const tooltip = this.getPart("tooltip");
    tooltip.hidden = !location && !station && !jobSite;
    if (tooltip.hidden) return;
    const lines = [
      location && `${this.formatName(location.vehicle)}: ${this.formatState(location)}`,
      station && `Station ${station.id}: ${station.chargingCount} of ${station.plugCount} plugs in use, ${station.queueingCount} queueing`,
      jobSite && `${jobSite.waitingCount} waiting and ${jobSite.lostCount} lost here`,
    ];
    setText(tooltip, lines.filter(Boolean).join("\n"));
    const left = Math.max(0, Math.min(target.x + 16, viewport.width - tooltip.offsetWidth));
    const top = Math.max(0, target.y - 16 - tooltip.offsetHeight);
    tooltip.style.translate = `${left}px ${top}px`;
  }
}
