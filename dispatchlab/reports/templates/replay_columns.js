// Decoding and searching the columns that reports/replay_columns.py encodes.
const NEVER = 2 ** 30; // The time of an event that did not happen.

async function decodeColumns({ data, columns, floatColumns }) {
  const encoded = await (await fetch(`data:;base64,${data}`)).blob();
  const stream = encoded.stream().pipeThrough(new DecompressionStream("gzip"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  let index = 0;
  return Object.fromEntries(columns.map(([name, length]) => {
    const values = new Int32Array(length);
    for (let shift = 0; shift < 32; shift += 8) {
      for (let row = 0; row < length; row++) values[row] |= bytes[index++] << shift;
    }
    return [name, floatColumns.includes(name) ? new Float32Array(values.buffer) : values];
  }));
}

// Returns the prefix sums of `lengths`, starting with 0.
function computeOffsets(lengths) {
  const offsets = new Int32Array(lengths.length + 1);
  for (let row = 0; row < lengths.length; row++) offsets[row + 1] = offsets[row] + lengths[row];
  return offsets;
}

function accumulateSteps(steps) {
  return computeOffsets(steps).subarray(1);
}

// Returns `first + sign * second`, row by row.
function addColumns(first, second, sign = 1) {
  const sums = new Int32Array(first.length);
  for (let row = 0; row < sums.length; row++) sums[row] = first[row] + sign * second[row];
  return sums;
}

// Returns the rows of `vehicle` in a table that `offsets` delimits.
function listRows(offsets, vehicle) {
  return Array.from({ length: offsets[vehicle + 1] - offsets[vehicle] }, (_, index) => offsets[vehicle] + index);
}

// Returns the first row of `vehicle` whose item of the ascending `times` is after `time`, or the row after its last.
function findRowAfter(offsets, vehicle, times, time) {
  let low = offsets[vehicle];
  let high = offsets[vehicle + 1];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (times[middle] <= time) low = middle + 1;
    else high = middle;
  }
  return low;
}

// Each vehicle's intervals, which may overlap. `offsets` delimits its rows of `starts` and `ends`.
class Intervals {
  constructor(offsets, starts, ends) {
    this.offsets = offsets;
    this.starts = starts.slice();
    this.ends = ends.slice();
    for (let vehicle = 0; vehicle < offsets.length - 1; vehicle++) {
      this.starts.subarray(offsets[vehicle], offsets[vehicle + 1]).sort();
      this.ends.subarray(offsets[vehicle], offsets[vehicle + 1]).sort();
    }
  }

  containsTime(vehicle, time) {
    return findRowAfter(this.offsets, vehicle, this.starts, time) > findRowAfter(this.offsets, vehicle, this.ends, time);
  }
}
