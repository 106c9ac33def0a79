// Drawing a frame on the canvas. Shapes and colours are read from the legend, so that the two cannot differ.
const MARK_BOX_PX = 16; // The side of a legend mark's view box.

function readLegendMarks(root) {
  return Object.fromEntries([...root.querySelectorAll("[data-mark]")].map((element) => [element.dataset.mark, {
    path: new Path2D(element.getAttribute("d")),
    fill: element.getAttribute("fill"),
    stroke: element.getAttribute("stroke"),
    lineWidth: Number(element.getAttribute("stroke-width")),
  }]));
}

class MapRenderer {
  // `marks` is from `readLegendMarks`, and `colours` is by state.
  constructor(canvas, viewport, roads, marks, colours) {
    Object.assign(this, { canvas, viewport, roads, marks, colours, context: canvas.getContext("2d"), sprites: new Map() });
    this.roadLayer = new RoadLayer(roads, viewport, marks.road.stroke);
    this.spriteLayer = new SpriteLayer();
  }

  // Returns a cached image of the mark `name`, at `scale` times its size in the legend, filled with `fill`.
  getSprite(name, scale = 1, fill = this.marks[name].fill) {
    const side = Math.round(MARK_BOX_PX * scale * devicePixelRatio);
    const key = `${name} ${side} ${fill}`;
    if (!this.sprites.has(key)) {
      const { path, stroke, lineWidth } = this.marks[name];
      const sprite = Object.assign(document.createElement("canvas"), { width: side, height: side });
      const context = Object.assign(sprite.getContext("2d"), { fillStyle: fill, strokeStyle: stroke, lineWidth });
      context.setTransform(side / MARK_BOX_PX, 0, 0, side / MARK_BOX_PX, side / 2, side / 2);
      context.fill(path);
      context.stroke(path);
      this.sprites.set(key, sprite);
    }
    return this.sprites.get(key);
  }

  drawSprite(sprite, x, y, target = this.context) {
    const { viewport } = this;
    const side = sprite.width;
    const left = Math.round(viewport.toScreenX(x) * this.pixelRatio - side / 2);
    const top = Math.round(viewport.toScreenY(y) * this.pixelRatio - side / 2);
    target.drawImage(sprite, left, top);
  }

  drawNodes(sprite, nodes) {
    for (const node of new Set(nodes)) this.drawSprite(sprite, this.roads.x[node], this.roads.y[node], this.spriteLayer);
  }

  drawRoute(name, points) {
    const { context, viewport, pixelRatio } = this;
    context.beginPath();
    for (const [x, y] of points) context.lineTo(viewport.toScreenX(x) * pixelRatio, viewport.toScreenY(y) * pixelRatio);
    Object.assign(context, { strokeStyle: this.marks[name].stroke, lineWidth: this.marks[name].lineWidth * pixelRatio });
    context.stroke();
  }

  // Draws `text` with a white outline, from the screen point (`x`, `y`).
  drawText(text, x, y) {
    const { context, pixelRatio } = this;
    Object.assign(context, { font: `600 ${12 * pixelRatio}px system-ui, sans-serif`, textBaseline: "middle" });
    Object.assign(context, { fillStyle: this.marks.selection.stroke, strokeStyle: "white", lineWidth: 3 * pixelRatio });
    context.strokeText(text, x * pixelRatio, y * pixelRatio);
    context.fillText(text, x * pixelRatio, y * pixelRatio);
  }

  drawStation({ x, y, chargingCount, queueingCount }) {
    this.drawSprite(this.getSprite("station", 1.3), x, y);
    if (!chargingCount && !queueingCount) return;
    const text = queueingCount ? `${chargingCount} + ${queueingCount}` : `${chargingCount}`;
    this.drawText(text, this.viewport.toScreenX(x) + 13, this.viewport.toScreenY(y));
  }

  drawScaleBar() {
    const { context, viewport, pixelRatio } = this;
    const power = 10 ** Math.floor(Math.log10(80 / viewport.scale));
    const lengthM = power * [5, 2, 1].find((multiple) => multiple === 1 || multiple * power * viewport.scale <= 80);
    this.drawText(lengthM < 1000 ? `${lengthM} m` : `${lengthM / 1000} km`, 10, viewport.height - 21);
    context.fillRect(10 * pixelRatio, (viewport.height - 12) * pixelRatio, lengthM * viewport.scale * pixelRatio, 2 * pixelRatio);
  }

  // Draws `location` large and ringed, over the other marks.
  drawHighlight({ x, y, state, fleetIndex }) {
    this.drawSprite(this.getSprite("selection", 1.6), x, y);
    if (state !== OFF_SHIFT) this.drawSprite(this.getSprite(`fleet-${fleetIndex}`, 1.2, this.colours[state]), x, y);
  }

  // Returns the scale of marks at which `count` of them leave the map visible.
  computeMarkScale(count) {
    const { width, height, scale, fitScale } = this.viewport;
    return Math.min(Math.max(Math.sqrt(width * height * scale / fitScale / (count + 1)) / 32, 0.35), 0.95);
  }

  drawFrame({ vehiclesByState, vehicleCount, waitingNodes, lostNodes, stations, selection, hovered }) {
    const { canvas, context, viewport } = this;
    this.pixelRatio = devicePixelRatio;
    const width = Math.round(viewport.width * this.pixelRatio);
    const height = Math.round(viewport.height * this.pixelRatio);
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    context.reset();
    context.lineJoin = "round";
    this.roadLayer.drawLayer(context);
    const scale = this.computeMarkScale(vehicleCount + waitingNodes.length);
    this.spriteLayer.clearLayer(width, height);
    this.drawNodes(this.getSprite("waiting", scale), waitingNodes);
    for (let state = vehiclesByState.length - 1; state >= 0; state--) {
      const sprites = [];
      for (const { x, y, fleetIndex } of vehiclesByState[state]) {
        sprites[fleetIndex] ??= this.getSprite(`fleet-${fleetIndex}`, state === STRANDED ? 1.2 : scale, this.colours[state]);
        this.drawSprite(sprites[fleetIndex], x, y, this.spriteLayer);
      }
    }
    this.drawNodes(this.getSprite("lost", Math.max(scale, 0.6)), lostNodes);
    context.globalAlpha = selection ? 0.65 : 1;
    this.spriteLayer.drawLayer(context);
    context.globalAlpha = 1;
    for (const station of stations) this.drawStation(station);
    if (selection) {
      this.drawRoute("behind", selection.route.behind);
      this.drawRoute("ahead", selection.route.ahead);
      for (const { kind, x, y } of selection.stops) this.drawSprite(this.getSprite(kind), x, y);
      this.drawHighlight(selection);
    }
    if (hovered) this.drawHighlight(hovered);
    this.drawScaleBar();
  }
}
