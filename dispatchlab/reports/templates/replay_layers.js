// Offscreen layers for what would be too slow to draw item by item in every frame.
const ROAD_LAYER_MARGIN_PX = 128; // The map can move this far before the roads are drawn again.

// The roads, or with no map the cells, cached in a canvas that is larger than the viewport.
class RoadLayer {
  constructor(roads, viewport, colour) {
    Object.assign(this, { roads, viewport, colour, canvas: document.createElement("canvas") });
    this.paths = [new Path2D(), new Path2D()];
    roads.tail.forEach((tail, road) => {
      const path = this.paths[roads.major[road]];
      path.moveTo(roads.x[tail], roads.y[tail]);
      for (const point of roads.getPoints(road)) path.lineTo(roads.x[point], roads.y[point]);
    });
  }

  updateCache() {
    const { canvas, roads } = this;
    const { scale, width, height } = this.viewport;
    this.left = this.viewport.toScreenX(0) + ROAD_LAYER_MARGIN_PX;
    this.top = this.viewport.toScreenY(0) + ROAD_LAYER_MARGIN_PX;
    canvas.width = (width + 2 * ROAD_LAYER_MARGIN_PX) * devicePixelRatio;
    canvas.height = (height + 2 * ROAD_LAYER_MARGIN_PX) * devicePixelRatio;
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    context.transform(scale, 0, 0, scale, this.left, this.top);
    context.fillStyle = context.strokeStyle = this.colour;
    this.paths.forEach((path, major) => {
      context.lineWidth = Math.max((0.5 + 0.5 * major) / scale, 5 + 4 * major);
      context.stroke(path);
    });
    if (roads.ticks.length) return;
    const side = Math.max(2 / scale, 230);
    roads.x.forEach((x, node) => context.fillRect(x - side / 2, roads.y[node] - side / 2, side, side));
  }

  drawLayer(context) {
    const { viewport } = this;
    const key = [viewport.scale, viewport.width, viewport.height, devicePixelRatio].join();
    const getCorner = () => [viewport.toScreenX(0) - this.left, viewport.toScreenY(0) - this.top];
    if (key !== this.key || getCorner().some((offset) => offset > 0 || offset < -2 * ROAD_LAYER_MARGIN_PX)) this.updateCache();
    this.key = key;
    context.drawImage(this.canvas, ...getCorner().map((offset) => Math.round(offset * devicePixelRatio)));
  }
}

// Copies sprites pixel by pixel. With no GPU, thousands of calls to drawImage take longer than a frame.
class SpriteLayer {
  canvas = document.createElement("canvas");
  spritePixels = new WeakMap();

  clearLayer(width, height) {
    if (this.image?.width !== width || this.image.height !== height) {
      Object.assign(this.canvas, { width, height });
      this.image = new ImageData(width, height);
      this.pixels = new Uint32Array(this.image.data.buffer);
    }
    this.pixels.fill(0);
  }

  // Has the signature of a context's method. A pixel replaces another if it is half opaque, or the more opaque.
  drawImage(sprite, left, top) {
    const side = sprite.width;
    if (!this.spritePixels.has(sprite)) {
      this.spritePixels.set(sprite, new Uint32Array(sprite.getContext("2d").getImageData(0, 0, side, side).data.buffer));
    }
    const source = this.spritePixels.get(sprite);
    const { pixels, image: { width, height } } = this;
    const rowEnd = Math.min(side, height - top);
    const columnEnd = Math.min(side, width - left);
    for (let row = Math.max(0, -top); row < rowEnd; row++) {
      for (let column = Math.max(0, -left); column < columnEnd; column++) {
        const pixel = source[row * side + column];
        const index = (top + row) * width + left + column;
        if (pixel >>> 24 > Math.min(127, pixels[index] >>> 24)) pixels[index] = pixel;
      }
    }
  }

  drawLayer(context) {
    this.canvas.getContext("2d").putImageData(this.image, 0, 0);
    context.drawImage(this.canvas, 0, 0);
  }
}
