// Drawings of rows that follow each other: columns, bars and a curve.

class Series {
  height = 260;

  constructor(view, chart) {
    this.view = view;
    this.chart = chart;
    this.length = view.tips[0][1].length;
    this.legend = view.series;
    this.hint = view.hint;
  }

  press(key, row) {
    const last = this.length - 1;
    const [back, on] = [Math.max((row ?? 0) - 1, 0), Math.min((row ?? -1) + 1, last)];
    return { ArrowLeft: back, ArrowUp: back, ArrowRight: on, ArrowDown: on, Home: 0, End: last }[key];
  }

  nearest(position) {
    return position > -0.5 && position < this.length - 0.5 ? Math.floor(position + 0.5) : undefined;
  }

  share(row) {
    return (row + 0.5) / this.length;
  }

  placeOf(row, width) {
    return { sx: width * this.share(row), sy: 0 };
  }
}

class Columns extends Series {
  plot(width) {
    const { labels, series, unit, across } = this.view;
    const x = labels.map((_, n) => n);
    const levels = stacked(series);
    const top = Math.max(...levels.at(-1)) * 1.05;
    const plot = blankPlot(width, this.height, [-0.5, x.length - 0.5], [0, top]);
    const half = Math.min(x.length > width / 4 ? 0.5 : 0.38, (45 * x.length) / width);
    const sides = { left: x.map((n) => n - half), right: x.map((n) => n + half) };
    series.forEach(([, color], n) => {
      const fill = { fill_color: themed(color), line_color: null };
      plot.quad({ ...sides, bottom: levels[n], top: levels[n + 1], ...fill });
    });
    const marker = sourceOf({ x: [] });
    plot.vbar({ x: { field: "x" }, width: 1, top, source: marker, ...shade() });
    this.mark = (row) => (marker.data = { x: row === undefined ? [] : [row] });

    styleAxes(plot, unit, across);
    const longest = Math.max(...labels.map((label) => label.length));
    const ticks = x.filter((n) => n % Math.ceil((x.length * (longest * 8 + 24)) / width) === 0);
    plot.xaxes[0].ticker = new Bokeh.FixedTicker({ ticks });
    plot.xaxes[0].major_label_overrides = new Map(ticks.map((n) => [n, labels[n]]));
    return plot;
  }

  rowAt(x) {
    return this.nearest(x);
  }
}

class Bars extends Series {
  static ROW = 28;
  height = this.length * Bars.ROW;

  plot(width) {
    const { labels, series, tips } = this.view;
    const y = labels.map((_, n) => n);
    const ends = tips[1][1];
    const widest = (texts) => Math.max(...texts.map(widthOf));
    const labelWidth = Math.min(widest(labels), width * 0.5) + 16;
    const levels = stacked(series);
    const [low, high] = [Math.min(...levels.flat()), Math.max(...levels.flat())];
    const scale = (width - labelWidth - widest(ends) - 12) / (high - low || 1);
    const at = (value) => labelWidth + (value - low) * scale;
    const plot = blankPlot(width, this.height, [0, width], [y.length - 0.5, -0.5], NO_AXES);
    if (low < 0) plot.segment({ x0: at(low), x1: at(0), y0: y, y1: y, line_color: themed("line") });
    const sides = { top: y.map((n) => n - 0.33), bottom: y.map((n) => n + 0.33) };
    series.forEach(([, color], n) => {
      const span = { left: levels[n].map(at), right: levels[n + 1].map(at) };
      plot.quad({ ...span, ...sides, fill_color: themed(color), line_color: null });
    });
    if (low < 0) plot.line({ x: [at(0), at(0)], y: [-0.5, y.length], line_color: themed("soft") });
    const text = labels.map((label) => fitted(label, labelWidth - 15));
    addLabels(plot, sourceOf({ x: y.map(() => 0), y, text }));
    addLabels(plot, sourceOf({ x: levels.at(-1).map((v) => at(Math.max(v, 0)) + 8), y, text: ends }));
    const marker = sourceOf({ y: [] });
    plot.hbar({ y: { field: "y" }, height: 1, right: width, source: marker, ...shade() });
    this.mark = (row) => (marker.data = { y: row === undefined ? [] : [row] });
    return plot;
  }

  rowAt(_, y) {
    return this.nearest(y);
  }

  placeOf(row) {
    return { sx: 100, sy: (row + 0.5) * Bars.ROW };
  }
}

/** Where each series starts, and where the last one ends. */
function stacked(series) {
  const levels = [series[0][2].map(() => 0)];
  for (const [, , values] of series) levels.push(levels.at(-1).map((sum, n) => sum + values[n]));
  return levels;
}

function shade() {
  return { fill_color: themed("ink"), fill_alpha: 0.08, line_color: null };
}

class Curve extends Series {
  hint = "Drag, pinch or press + to zoom, and double-click or press Escape to go back.";

  get limits() {
    const { time } = this.view, margin = (time.at(-1) - time[0]) / 100 || 1;
    return [Math.max(time[0] - margin, 0), time.at(-1) + margin];
  }

  plot(width) {
    const { time, series, unit, timeUnit, peak, tips } = this.view;
    const top = Math.max(...series.flatMap(([, , values]) => values)) * 1.12 || 1;
    const { zoom } = this.chart;
    const plot = blankPlot(width, this.height, [zoom.start, zoom.end], [0, top]);
    const x = time.flatMap((moment, n) => [moment, time[n + 1] ?? moment]);
    for (const [, color, values] of [...series].reverse()) {
      const y = values.flatMap((value) => [value, value]);
      plot.varea({ x, y1: 0, y2: y, fill_color: themed(color), fill_alpha: 0.16 });
      plot.line({ x, y, line_color: themed(color), line_width: 1.5, line_join: "round" });
    }
    const used = series[0][2];
    const dot = { x: { field: "x" }, y: { field: "y" }, size: 8, line_color: themed("paper") };
    const atPeak = sourceOf({ x: [time[peak]], y: [used[peak]], text: [`Peak ${tips[1][1][peak]}`] });
    const side = this.share(peak) > 0.5 ? "right" : "left";
    plot.scatter({ ...dot, source: atPeak, fill_color: themed("red") });
    addLabels(plot, atPeak, { text_align: side, x_offset: side === "left" ? 6 : -6, y_offset: -11 });
    const marker = sourceOf({ x: [], y: [] });
    plot.scatter({ ...dot, source: marker, fill_color: themed("ink") });
    this.mark = (row) => {
      marker.data = row === undefined ? { x: [], y: [] } : { x: [time[row]], y: [used[row]] };
    };

    styleAxes(plot, unit, timeUnit ? null : "Events in order, since their times were not recorded");
    plot.xaxes[0].formatter = withUnit(timeUnit);
    plot.xaxes[0].ticker.desired_num_ticks = Math.min(Math.floor(width / 110), 6);
    return plot;
  }

  rowAt(x) {
    const row = this.view.time.findLastIndex((moment) => moment <= x);
    return row < 0 ? undefined : row;
  }

  press(key, row) {
    return row === undefined && key.startsWith("Arrow") ? this.view.peak : super.press(key, row);
  }

  share(row) {
    const { zoom } = this.chart;
    return (this.view.time[row] - zoom.start) / zoom.span;
  }
}
