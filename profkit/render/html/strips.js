// The timeline's data as lanes of rows of boxes. timeline.py writes it.

class Strip {
  constructor(data, texts, short) {
    Object.assign(this, { caption: data.caption, length: data.length, zero: data.zero });
    this.lanes = data.lanes.map(([name, isStream]) => ({ name, isStream, rows: [], strip: this }));
    this.sorts = data.sorts.map(([faded, name, look, ...facts]) => ({
      faded,
      name: texts[name],
      short: short[name] ?? texts[name],
      look: texts[look],
      facts: facts
        .map((text, n) => [data.facts[n], texts[text], short[text]])
        .filter(([, text]) => text),
    }));
    const starts = summed(data.start);
    this.boxes = data.sort.map((sort, n) => {
      const [start, busy] = [starts[n], data.duration[n]];
      return { sort: this.sorts[sort], start, end: start + busy, busy, count: 1 };
    });
    let first = 0;
    for (const [lane, count] of data.rows) {
      const row = new Row(this.boxes.slice(first, (first += count)), this.lanes[lane]);
      row.boxes.forEach((box, position) => Object.assign(box, { row, position }));
      this.lanes[lane].rows.push(row);
    }
    const [several, counts, busy] = data.merged;
    summed(several).forEach((box, n) =>
      Object.assign(this.boxes[box], { count: counts[n], busy: busy[n] }),
    );
    const [work, calls] = data.launches.map((column) => summed(column).map((n) => this.boxes[n]));
    work.forEach((box, n) => ((box.launch = calls[n]).launched ??= []).push(box));

    this.curves = data.curves.map(([place, time, level]) => {
      return { name: `${place} memory`, time: summed(time), level: summed(level) };
    });
    this.path = this.byLane(data.path);
    this.evidence = new Map(
      Object.entries(data.evidence).map(([cause, spans]) => [cause, this.byLane(spans)]),
    );
  }

  byLane([lanes, starts, durations]) {
    const spans = summed(starts).map((start, n) => ({
      start,
      end: start + durations[n],
      lane: lanes[n],
    }));
    const own = (n) => spans.filter((span) => span.lane === n);
    return new Map(this.lanes.map((lane, n) => [lane, new Row(own(n), lane)]));
  }
}

/** Anything with a start and an end, in order of start. Some may overlap. */
class Row {
  constructor(boxes, lane) {
    let latest = -Infinity;
    Object.assign(this, {
      boxes,
      lane,
      reach: boxes.map((box) => (latest = Math.max(latest, box.end))),
    });
  }

  between(start, end) {
    const first = firstAtLeast(this.reach, start);
    let last = first;
    while (last < this.boxes.length && this.boxes[last].start <= end) last++;
    return this.boxes.slice(first, last);
  }

  nearest(time) {
    const at = firstAtLeast(this.reach, time);
    const [before, after] = [this.boxes[at - 1], this.boxes[at]];
    return before && (!after || time - before.end < after.start - time) ? before : after;
  }

  /** Whether these spans hold most of a box. */
  cover({ start, end }) {
    const overlap = (sum, span) => sum + Math.min(span.end, end) - Math.max(span.start, start);
    const spans = this.between(start, end);
    return spans.length > 0 && 2 * spans.reduce(overlap, 0) >= end - start;
  }
}

function summed(differences) {
  let sum = 0;
  return differences.map((difference) => (sum += difference));
}

function firstAtLeast(ascending, value) {
  let [low, high] = [0, ascending.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (ascending[middle] < value) low = middle + 1;
    else high = middle;
  }
  return low;
}

const TIME_UNITS = { ns: 1, µs: 1e3, ms: 1e6, s: 1e9 };
const SIZE_UNITS = { B: 1, KiB: 2 ** 10, MiB: 2 ** 20, GiB: 2 ** 30, TiB: 2 ** 40 };

function fittingUnit(value, units) {
  return (
    Object.keys(units).find((unit) => Math.abs(value) < 999.5 * units[unit]) ??
    Object.keys(units).at(-1)
  );
}

/** As the tables write amounts: three digits, or three decimals of the unit that was asked for. */
function amountText(value, units, asked) {
  const unit = asked ?? fittingUnit(value, units),
    number = value / units[unit];
  const decimals = asked ? 3 : (Math.abs(number) < 9.995) + (Math.abs(number) < 99.95);
  return value ? `${number.toFixed(units[unit] === 1 ? 0 : decimals)} ${unit}` : "0";
}
