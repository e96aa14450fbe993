// Operators as points under their device's roofs. Each point leads to its row of the table.

class Points {
  height = 340;

  constructor(view, chart) {
    Object.assign(this, { view, chart });
    this.hint = "A larger point took more time. Click one, or press Enter, for its row.";
    if (view.leftOut) this.hint += ` Too small to draw: ${view.leftOut.toLocaleString("en")}.`;
    this.colors = view.category.map((category) => LOOKS[category] ?? "grey");
    const legend = new Map(view.category.map((category, n) => [category, this.colors[n]]));
    this.legend = [...legend].map(([name, color]) => [
      name[0].toUpperCase() + name.slice(1),
      color,
    ]);
  }

  plot(width) {
    const { x, y, share, roofs, across, up } = this.view;
    const ridges = roofs.filter(([, , slope]) => slope).map(([, level, slope]) => level / slope);
    const levels = roofs.map(([, level]) => level);
    const extent = (values) => [Math.min(...values) / 2, Math.max(...values) * 2.5];
    const [[left, right], [bottom, top]] = [extent([...x, ...ridges]), extent([...y, ...levels])];
    const plot = blankPlot(width, this.height, [left, right], [bottom, top], {
      x_axis_type: "log",
      y_axis_type: "log",
    });
    for (const [text, level, slope] of roofs) {
      const rising = slope ? [left, level / slope, right] : [left, right];
      const heights = rising.map((at) => Math.min(level, slope ? at * slope : level));
      plot.line({ x: rising, y: heights, line_color: themed("soft"), line_width: 1.5 });
      addLabels(plot, sourceOf({ x: [right], y: [level], text: [text] }), {
        text_align: "right",
        y_offset: -9,
      });
    }
    this.sizes = share.map((part) => 7 + 21 * Math.sqrt(part));
    const source = sourceOf({ x, y, size: this.sizes, color: this.colors.map(themed) });
    const dot = Object.fromEntries(["x", "y", "size"].map((field) => [field, { field }]));
    plot.scatter({
      ...dot,
      source,
      fill_color: { field: "color" },
      fill_alpha: 0.7,
      line_color: themed("paper"),
    });
    const marker = sourceOf({ x: [], y: [], size: [] });
    plot.scatter({
      ...dot,
      source: marker,
      fill_color: null,
      line_color: themed("ink"),
      line_width: 2,
    });
    this.mark = (row) => {
      const pick = (values) => (row === undefined ? [] : [values[row]]);
      marker.data = { x: pick(x), y: pick(y), size: pick(this.sizes) };
    };

    styleAxes(plot, "", across);
    plot.yaxes[0].axis_label = up;
    Object.assign(plot.xgrids[0], { visible: true, grid_line_color: themed("line") });
    plot.xgrids[0].ticker = logTicks(plot.xaxes[0], left, right);
    plot.ygrids[0].ticker = logTicks(plot.yaxes[0], bottom, top);
    return plot;
  }

  placeOf(row) {
    const { x_scale, y_scale } = this.chart.shown.frame;
    return { sx: x_scale.compute(this.view.x[row]), sy: y_scale.compute(this.view.y[row]) };
  }

  rowAt(_x, _y, { sx, sy }) {
    const distances = this.sizes.map((size, row) => {
      const distance = Math.hypot(this.placeOf(row).sx - sx, this.placeOf(row).sy - sy);
      return distance < size / 2 + 8 ? distance : Infinity;
    });
    const least = Math.min(...distances);
    return least < Infinity ? distances.indexOf(least) : undefined;
  }

  choose(row) {
    const { grid } = this.chart,
      found = grid?.asWritten[this.view.row[row]];
    if (found) grid.reveal([found]);
  }

  /** The points are in order of time, the longest first. */
  press(key, row) {
    if (key === "Enter") return this.choose(row);
    return Series.prototype.press.call({ length: this.sizes.length }, key, row);
  }
}

function logTicks(axis, low, high) {
  const ticks = [],
    factors = high / low < 100 ? [1, 2, 5] : [1];
  for (let power = Math.floor(Math.log10(low)); 10 ** power <= high; power++) {
    ticks.push(...factors.map((factor) => factor * 10 ** power));
  }
  const { format } = new Intl.NumberFormat("en", { maximumSignificantDigits: 1 });
  const text = (tick) => {
    const thousands = tick < 1e4 ? 0 : Math.min(Math.floor(Math.log10(tick) / 3), 4);
    return format(tick / 1000 ** thousands) + ["", "k", "M", "G", "T"][thousands];
  };
  axis.ticker = new Bokeh.FixedTicker({ ticks });
  axis.major_label_overrides = new Map(ticks.map((tick) => [tick, text(tick)]));
  return axis.ticker;
}
