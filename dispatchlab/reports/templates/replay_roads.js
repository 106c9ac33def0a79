// The road network, and routes on it. Coordinates are metres east and south of its corner.
class Roads {
  constructor(columns) {
    const nodes = columns.exits.length;
    Object.assign(this, { nodes, ticks: columns.ticks, major: columns.major });
    [this.x, this.y] = [columns.xStep, columns.yStep].map(accumulateSteps);
    [this.firstRoad, this.firstBend] = [columns.exits, columns.bends].map(computeOffsets);
    this.tail = new Int32Array(this.ticks.length);
    columns.exits.forEach((_, node) => this.tail.fill(node, this.firstRoad[node], this.firstRoad[node + 1]));
    this.head = this.tail.map((tail, road) => tail + columns.headStep[road]);
    this.distances = new Float64Array(nodes).fill(Infinity);
    this.previousRoad = new Int32Array(nodes);
  }

  // The points along a road, after its tail.
  getPoints(road) {
    const bends = this.firstBend[road + 1] - this.firstBend[road];
    return [...Array.from({ length: bends }, (_, bend) => this.nodes + this.firstBend[road] + bend), this.head[road]];
  }

  // Dijkstra's search, as far as the destination.
  findFastestRoute(origin, destination) {
    const { distances, previousRoad } = this, queue = new Heap(), touched = [origin], route = [];
    queue.push(origin, distances[origin] = 0);
    for (let node = queue.pop(); node !== destination; node = queue.pop()) {
      for (let road = this.firstRoad[node]; road < this.firstRoad[node + 1]; road++) {
        const head = this.head[road], ticks = distances[node] + this.ticks[road];
        if (ticks < distances[head]) {
          previousRoad[head] = road;
          touched.push(head);
          queue.push(head, distances[head] = ticks);
        }
      }
    }
    for (let node = destination; node !== origin; node = this.tail[previousRoad[node]]) route.push(previousRoad[node]);
    for (const node of touched) distances[node] = Infinity;
    return route.reverse();
  }

  // The points of a drive, and how far through its time each is passed.
  traceRoute(origin, destination) {
    const points = [origin], times = [0];
    for (const road of this.findFastestRoute(origin, destination)) {
      const first = points.length - 1, along = [0];
      for (const point of this.getPoints(road)) {
        const last = points.at(-1);
        along.push(along.at(-1) + Math.hypot(this.x[point] - this.x[last], this.y[point] - this.y[last]) + 1e-6);
        points.push(point);
      }
      for (const metres of along.slice(1)) times.push(times[first] + (this.ticks[road] * metres) / along.at(-1));
    }
    return { points, times };
  }

  // Returns the position on a trace after `share` of its time.
  interpolatePosition({ points, times }, share) {
    const { x, y } = this;
    const time = share * times[times.length - 1];
    let next = 1;
    while (times[next] < time) next++;
    const fraction = (time - times[next - 1]) / (times[next] - times[next - 1]) || 0;
    const from = points[next - 1];
    const to = points[next];
    return { x: x[from] + fraction * (x[to] - x[from]), y: y[from] + fraction * (y[to] - y[from]) };
  }
}

class Heap {
  items = [];
  keys = [];

  push(item, key) {
    let index = this.items.length;
    for (let parent; index && this.keys[parent = (index - 1) >> 1] > key; index = parent) this.setEntry(index, this.items[parent], this.keys[parent]);
    this.setEntry(index, item, key);
  }

  pop() {
    const { items, keys } = this, top = items[0], item = items.pop(), key = keys.pop();
    let index = 0;
    for (let down; (down = 2 * index + 1) < items.length; index = down) {
      if (down + 1 < items.length && keys[down + 1] < keys[down]) down++;
      if (keys[down] >= key) break;
      this.setEntry(index, items[down], keys[down]);
    }
    if (items.length) this.setEntry(index, item, key);
    return top;
  }

  setEntry(index, item, key) {
    this.items[index] = item;
    this.keys[index] = key;
  }
}
