// The player: its time, selection and controls, and the animation loop.
const FOLLOW_ZOOM = 4; // Following starts at no less than this multiple of the scale of the whole map.

class Player {
  isPlaying = false;
  isFrameRequested = false;
  lastFrameMs = 0;
  hoverTarget = null;
  frame = null;

  constructor(root, encoded, columns) {
    this.encoded = encoded;
    this.time = (encoded.start + encoded.end) / 2;
    this.controls = Object.fromEntries([...root.querySelectorAll("[data-part]")].map((element) => [element.dataset.part, element]));
    this.fleetCheckboxes = root.querySelectorAll("[data-fleet]");
    this.frameBuilder = new FrameBuilder(encoded, columns);
    this.panel = new Panel(root, encoded, columns);
    const { roads } = this.frameBuilder;
    const { map } = this.controls;
    this.viewport = new Viewport(roads);
    this.renderer = new MapRenderer(map, this.viewport, roads, readLegendMarks(root), encoded.states.map(([, colour]) => colour));
    this.attachControls(root);
    this.attachMap();
  }

  get selectedVehicle() {
    const { value } = this.controls.vehicle;
    return value ? Number(value) : null;
  }

  attachControls(root) {
    const { controls, viewport } = this;
    controls.play.addEventListener("click", () => this.setPlaying(!this.isPlaying));
    controls.time.addEventListener("input", () => { this.time = Number(controls.time.value); });
    controls.in.addEventListener("click", () => viewport.zoomBy(ZOOM_STEP));
    controls.out.addEventListener("click", () => viewport.zoomBy(1 / ZOOM_STEP));
    controls.fit.addEventListener("click", () => {
      controls.follow.checked = false;
      viewport.fitMap();
    });
    controls.follow.addEventListener("change", () => {
      if (controls.follow.checked) viewport.zoomBy(Math.max(1, FOLLOW_ZOOM * viewport.fitScale / viewport.scale));
    });
    controls.vehicle.addEventListener("change", () => this.revealSelection());
    for (const type of ["click", "input", "change"]) root.addEventListener(type, () => this.requestFrame());
  }

  attachMap() {
    const { controls, viewport } = this;
    const withRedraw = (action) => (...values) => {
      action(...values);
      this.requestFrame();
    };
    attachGestures(controls.map, {
      pan: withRedraw((right, down) => {
        controls.follow.checked = false;
        viewport.panBy(right, down);
      }),
      isFollowing: () => controls.follow.checked,
      zoom: withRedraw((...values) => viewport.zoomBy(...values)),
      hover: withRedraw((target) => { this.hoverTarget = target; }),
      select: withRedraw((target) => { controls.vehicle.value = this.findVehicle(target)?.vehicle ?? ""; }),
    });
    new ResizeObserver(() => this.updateSize()).observe(controls.map);
  }

  // Resizing clears the canvas, so the frame is drawn at once.
  updateSize() {
    const { clientWidth, clientHeight } = this.controls.map;
    if (!clientWidth || !clientHeight) return;
    this.viewport.setSize(clientWidth, clientHeight);
    this.renderFrame();
  }

  findVehicle(target) {
    return target && this.viewport.findNearestItem(this.frame.vehiclesByState.flat(), target);
  }

  // Centres the map on the selected vehicle if it is out of view.
  revealSelection() {
    const { viewport } = this;
    if (this.selectedVehicle === null) return;
    const { x, y } = this.frameBuilder.fleet.locateVehicle(this.selectedVehicle, this.time);
    const offset = Math.max(Math.abs(x - viewport.centreX) / viewport.width, Math.abs(y - viewport.centreY) / viewport.height);
    if (offset * viewport.scale > 0.5) viewport.setCentre(x, y);
  }

  setPlaying(isPlaying) {
    this.isPlaying = isPlaying;
    this.lastFrameMs = performance.now();
    this.controls.play.textContent = isPlaying ? "Pause" : "Play";
    if (isPlaying && this.time >= this.encoded.end) this.time = this.encoded.start;
  }

  requestFrame() {
    if (this.isFrameRequested) return;
    this.isFrameRequested = true;
    requestAnimationFrame((nowMs) => {
      this.isFrameRequested = false;
      if (this.isPlaying) this.advanceTime(nowMs);
      this.renderFrame();
    });
  }

  advanceTime(nowMs) {
    const elapsedMs = Math.min(Math.max(nowMs - this.lastFrameMs, 0), 100);
    this.lastFrameMs = nowMs;
    this.time = Math.min(this.encoded.end, this.time + elapsedMs / 1000 * this.controls.speed.value);
    if (this.time >= this.encoded.end) this.setPlaying(false);
  }

  renderFrame() {
    const { controls, viewport, hoverTarget } = this;
    const isFleetShown = this.encoded.fleets.map((_, index) => this.fleetCheckboxes[index]?.checked ?? true);
    const frame = this.frameBuilder.buildFrame(this.time, isFleetShown, this.selectedVehicle);
    this.frame = frame;
    controls.follow.disabled = !frame.selection;
    controls.follow.checked &&= !controls.follow.disabled;
    if (controls.follow.checked) viewport.setCentre(frame.selection.x, frame.selection.y);
    const hovered = this.findVehicle(hoverTarget);
    this.renderer.drawFrame({ ...frame, hovered });
    this.panel.showFrame(frame);
    const station = hoverTarget && viewport.findNearestItem(frame.stations, hoverTarget);
    const jobSite = hoverTarget && viewport.findNearestItem(this.frameBuilder.listJobSites(frame), hoverTarget);
    this.panel.showTooltip({ location: hovered, station, jobSite }, hoverTarget, viewport);
    controls.map.style.cursor = hovered ? "pointer" : "";
    controls.time.value = this.time;
    if (this.isPlaying || !frame.isComplete) this.requestFrame();
  }
}

async function startReplay(root, encoded) {
  const player = new Player(root, encoded, await decodeColumns(encoded));
  player.controls.fallback.hidden = true;
  player.controls.player.hidden = false;
  player.updateSize();
  return player;
}
