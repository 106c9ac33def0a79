// The visible part of the map. Screen coordinates are CSS pixels from the corner of the canvas.
const MAP_PADDING_M = 250; // Half a cell on each side.
const MAX_SCALE = 4; // Pixels in a metre.

class Viewport {
  constructor(roads) {
    [this.mapWidth, this.mapHeight] = [roads.x, roads.y].map((axis) => axis.reduce((a, b) => Math.max(a, b), 0));
    this.width = this.height = 1;
    this.fitMap();
  }

  get fitScale() {
    return 0.94 * Math.min(this.width / (this.mapWidth + MAP_PADDING_M), this.height / (this.mapHeight + MAP_PADDING_M));
  }

  fitMap() {
    this.scale = this.fitScale;
    this.setCentre(this.mapWidth / 2, this.mapHeight / 2);
    this.isFitted = true;
  }

  // Keeps the centre and the scale, unless the whole map was fitted.
  setSize(width, height) {
    this.width = width;
    this.height = height;
    if (this.isFitted) this.fitMap();
  }

  setCentre(x, y) {
    this.centreX = Math.min(Math.max(x, 0), this.mapWidth);
    this.centreY = Math.min(Math.max(y, 0), this.mapHeight);
    this.isFitted = false;
  }

  panBy(right, down) {
    this.setCentre(this.centreX - right / this.scale, this.centreY - down / this.scale);
  }

  // Multiplies the scale by `factor`, around the screen point (`x`, `y`).
  zoomBy(factor, x = this.width / 2, y = this.height / 2) {
    const scale = Math.min(Math.max(this.scale * factor, Math.min(this.scale, this.fitScale)), MAX_SCALE);
    const excess = 1 - scale / this.scale;
    this.scale = scale;
    this.panBy((x - this.width / 2) * excess, (y - this.height / 2) * excess);
  }

  toScreenX(x) {
    return (x - this.centreX) * this.scale + this.width / 2;
  }

  toScreenY(y) {
    return (y - this.centreY) * this.scale + this.height / 2;
  }

  // Returns the item of `items` that is nearest to the screen point (`x`, `y`) and within `radius`, or null.
  findNearestItem(items, { x, y, radius }) {
    let nearest = null;
    for (const item of items) {
      const distance = Math.hypot(this.toScreenX(item.x) - x, this.toScreenY(item.y) - y);
      if (distance < radius) [nearest, radius] = [item, distance];
    }
    return nearest;
  }
}
