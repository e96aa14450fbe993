// Where the timeline's lanes lie, and how they are painted. A Bokeh plot would be too slow here.

const LOOKS = {
  step: "violet",
  dataloader: "amber",
  forward: "blue",
  backward: "teal",
  optimization: "violet",
  layer: "lime",
  range: "teal",
  operator: "blue",
  "runtime call": "amber",
  "waits for the device": "pink",
  "waits for a rank": "amber",
  communication: "red",
  matmul: "blue",
  convolution: "violet",
  attention: "teal",
  normalization: "pink",
  reduction: "lime",
  elementwise: "green",
  copy: "amber",
  indexing: "brown",
  idle: "red",
  slower: "red",
  faster: "green",
  unproven: "amber",
};
const HATCHED = ["idle", "not recorded", "waits for a rank", "unproven"];
const STRONG = ["slower", "faster"];
const [ROW, THIN_ROW, FULL_ROWS, LANE_GAP, CURVE, AXIS] = [19, 4, 3, 7, 48, 24];
const FADED = 0.35;

class Tracks {
  constructor(timeline) {
    this.timeline = timeline;
    this.axis = element("canvas", { className: "axis" });
    this.canvas = element("canvas");
    this.labels = element("div", { className: "labels" });
  }

  /** A deep lane shows its first rows in full and the others thin, until it is unfolded. */
  layOut(width, strips) {
    const isNarrow = width < 640;
    [this.left, this.width] = isNarrow ? [0, width] : [148, width - 148];
    [this.strips, this.rows] = [strips, []];
    this.labels.classList.toggle("above", isNarrow);
    let y = 0;
    const labels = [],
      place = (label) => (labels.push(label), (label.style.top = `${y}px`));
    this.labels.replaceChildren();
    for (const strip of strips) {
      const caption = element("p", { className: "caption" }, strip.caption);
      place(caption);
      this.labels.append(caption);
      y += (caption.offsetHeight || ROW) + 2;
      for (const lane of [...strip.lanes, ...strip.curves]) {
        place((lane.label ??= this.labelOf(lane)));
        lane.top = y += isNarrow ? 17 : 0;
        lane.rows?.forEach((row, n) => {
          const isThin = lane.label.ariaExpanded === "false" && n >= FULL_ROWS;
          this.rows.push(Object.assign(row, { y, height: isThin ? THIN_ROW : ROW }));
          y += row.height;
        });
        lane.bottom = y += lane.rows ? 0 : CURVE;
        y += LANE_GAP;
      }
    }
    this.labels.replaceChildren(...labels);
    this.height = y;
    this.colors = new Map();
  }

  labelOf(lane) {
    const folds = lane.rows?.length > FULL_ROWS + 1;
    const label = element(
      folds ? "button" : "span",
      { className: "lane", title: lane.name },
      lane.name,
    );
    if (folds) label.ariaExpanded = "false";
    if (folds)
      label.onclick = () => (
        this.timeline.unfold(lane, label.ariaExpanded === "false"),
        label.focus()
      );
    return label;
  }

  color(name) {
    if (!this.colors.has(name)) this.colors.set(name, themed(name));
    return this.colors.get(name);
  }

  hatching(pen, name) {
    if (!this.colors.has(`/${name}`)) {
      const tile = element("canvas", { width: 6, height: 6 }).getContext("2d");
      tile.fillStyle = this.color(name);
      tile.globalAlpha = 0.12;
      tile.fillRect(0, 0, 6, 6);
      tile.globalAlpha = 0.5;
      for (let n = 0; n < 6; n++) tile.fillRect(5 - n, n, 1, 1);
      this.colors.set(`/${name}`, pen.createPattern(tile.canvas, "repeat"));
    }
    return this.colors.get(`/${name}`);
  }

  /** The context of a cleared canvas, in which x counts from the left end of the lanes. */
  pen(canvas, height) {
    const ratio = Math.min(devicePixelRatio, 2),
      width = this.left + this.width;
    const size = { width: Math.round(width * ratio), height: Math.round(height * ratio) };
    if (canvas.width !== size.width || canvas.height !== size.height) Object.assign(canvas, size);
    Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
    const pen = canvas.getContext("2d");
    pen.setTransform(ratio, 0, 0, ratio, this.left * ratio, 0);
    pen.clearRect(-this.left, 0, width, height);
    return Object.assign(pen, {
      font: ruler.font,
      textBaseline: "middle",
      textAlign: "left",
      globalAlpha: 1,
    });
  }

  x(time) {
    const { start, span } = this.timeline.zoom;
    return clamp(((time - start) / span) * this.width, 0, this.width);
  }

  paint() {
    const { zoom, cause } = this.timeline,
      pen = this.pen(this.canvas, this.height);
    const ticks = this.paintAxis(this.pen(this.axis, AXIS), zoom);
    for (const strip of this.strips) {
      for (const lane of [...strip.lanes, ...strip.curves]) {
        const height = lane.bottom - lane.top;
        this.fill(pen, "hover", 1).fillRect(0, lane.top, this.width, height - 1);
        for (const x of ticks) this.fill(pen, "line", 1).fillRect(x, lane.top, 1, height - 1);
        if (!lane.rows) this.paintCurve(pen, lane);
        for (const row of lane.rows ?? []) this.paintRow(pen, row);
        const evidence = strip.evidence.get(cause)?.get(lane);
        this.paintSpans(this.fill(pen, "accent", 0.13), evidence, lane.top, height);
        this.paintSpans(this.fill(pen, "accent", 1), evidence, lane.top - 3, 3);
        this.paintSpans(this.fill(pen, "ink", 0.85), strip.path.get(lane), lane.bottom, 3);
      }
    }
    this.paintChoice(pen, this.timeline.chosen);
  }

  fill(pen, color, globalAlpha) {
    return Object.assign(pen, { fillStyle: this.color(color), globalAlpha });
  }

  paintAxis(pen, { start, end, span, low, high, isWhole }) {
    const rough = (span * 110) / this.width,
      power = 10 ** Math.floor(Math.log10(rough));
    const apart = Math.max([1, 2, 5, 10].find((n) => n * power >= rough * 0.8) * power, 1);
    const unit = this.timeline.unit ?? fittingUnit(end, TIME_UNITS);
    const decimals = Math.max(Math.ceil(Math.log10(TIME_UNITS[unit] / apart) - 1e-9), 0);
    const ticks = [];
    for (let time = Math.ceil(start / apart) * apart; time <= end; time += apart) {
      const x = Math.round(this.x(time)),
        text = `${(time / TIME_UNITS[unit]).toFixed(decimals)} ${unit}`;
      ticks.push(x);
      this.fill(pen, "grey", 1).fillRect(x, 7, 1, AXIS - 9);
      if (x + widthOf(text) + 4 < this.width) this.fill(pen, "soft", 1).fillText(text, x + 4, 14);
    }
    if (!isWhole) {
      const [from, to] = [start, end].map(
        (time) => ((time - low) / (high - low)) * (this.width - 4),
      );
      this.fill(pen, "line", 1).fillRect(0, 1, this.width, 3);
      this.fill(pen, "accent", 1).fillRect(from, 1, to - from + 4, 3);
    }
    return ticks;
  }

  /** Boxes narrower than a pixel share one, which is as strong as they are dense. */
  paintRow(pen, row) {
    const { zoom, isLit } = this.timeline,
      { y, lane } = row,
      height = row.height - 1;
    let pixel = null;
    const flush = () => {
      if (!pixel) return;
      const { look } = pixel.box.sort,
        color = LOOKS[look] ?? "grey";
      const standsOut =
        lane.isStream || STRONG.includes(look) || (pixel.lit && this.timeline.matches);
      const strength = standsOut
        ? clamp(pixel.full, 0.55, 0.8)
        : clamp(pixel.full, look === "idle" ? 0 : 0.3, 0.45);
      this.fill(pen, color, strength * (pixel.lit ? 1 : FADED)).fillRect(pixel.x, y, 1, height);
    };
    for (const box of row.between(zoom.start, zoom.end)) {
      const [left, right, lit] = [this.x(box.start), this.x(box.end), isLit(box)];
      const width = right - left,
        density = box.count > 1 ? box.busy / (box.end - box.start || 1) : 1;
      if (width < 1.5) {
        if (pixel?.x !== Math.floor(left))
          (flush(), (pixel = { x: Math.floor(left), full: 0, weight: -1 }));
        const weight = width + 2 * lit;
        if (weight > pixel.weight) Object.assign(pixel, { box, weight, lit });
        pixel.full += width * density;
        continue;
      }
      const { look } = box.sort,
        color = LOOKS[look] ?? "grey",
        alpha = lit ? 1 : FADED;
      const isStrong = lane.isStream || STRONG.includes(look);
      if (HATCHED.includes(look))
        Object.assign(pen, { fillStyle: this.hatching(pen, color), globalAlpha: alpha });
      else if (isStrong) this.fill(pen, color, alpha * 0.66 * clamp(density, 0.4, 1));
      else this.fill(pen, `${color}-fill`, alpha * clamp(density, 0.4, 1));
      pen.fillRect(left, y, width - (width > 3 ? 1 : 0.4), height);
      if (width > 26 && row.height === ROW) {
        this.fill(pen, "ink", lit ? 1 : 0.5).fillText(
          this.label(box, width - 8),
          left + 4,
          y + ROW / 2,
        );
      }
    }
    flush();
  }

  label(box, width) {
    const { short } = box.sort;
    if (box.count > 1) return fitted(`${box.count.toLocaleString("en")} merged`, width);
    const whole = `${short}  ${this.timeline.time(box.busy)}`;
    if (widthOf(whole) <= width) return whole;
    const prefix = box.sort.look === "layer" ? /^.*\.(?=\D)/ : /^(\w+::)+(evaluate_function: )?/;
    return fitted(widthOf(short) <= width ? short : short.replace(prefix, ""), width);
  }

  paintSpans(pen, spans, y, height) {
    const { zoom } = this.timeline;
    pen.beginPath();
    for (const span of spans?.between(zoom.start, zoom.end) ?? []) {
      pen.rect(this.x(span.start), y, Math.max(this.x(span.end) - this.x(span.start), 0.3), height);
    }
    pen.fill();
  }

  paintCurve(pen, { time, level, top, bottom }) {
    const peak = Math.max(...level),
      y = (bytes) => bottom - 1 - (bytes / (peak || 1)) * (CURVE - 17);
    const { start, end } = this.timeline.zoom,
      peakTime = time[level.indexOf(peak)];
    pen.beginPath();
    for (let n = Math.max(firstAtLeast(time, start) - 1, 0); time[n] <= end; n++) {
      pen.lineTo(this.x(time[n]), y(level[n]));
      pen.lineTo(this.x(time[n + 1] ?? end), y(level[n]));
    }
    Object.assign(pen, { strokeStyle: this.color("blue"), globalAlpha: 1, lineWidth: 1 }).stroke();
    pen.lineTo(this.width, bottom - 1);
    pen.lineTo(this.x(time[0]), bottom - 1);
    this.fill(pen, "blue", 0.16).fill();
    if (peakTime < start || peakTime > end) return;
    const text = `Peak ${amountText(peak, SIZE_UNITS)}`,
      x = this.x(peakTime);
    this.fill(pen, "soft", 1).fillText(
      text,
      clamp(x - widthOf(text) / 2, 4, this.width - widthOf(text) - 4),
      top + 9,
    );
  }

  /** An outline, and a line between a launch and its work. */
  paintChoice(pen, chosen) {
    if (!chosen) return;
    const { zoom } = this.timeline;
    const others = chosen.launch ? [chosen.launch] : (chosen.launched ?? []).slice(0, 20);
    const free = (time) => ((time - zoom.start) / zoom.span) * this.width;
    pen.save();
    pen.beginPath();
    pen.rect(0, 0, this.width, this.height);
    pen.clip();
    Object.assign(pen, { strokeStyle: this.color("ink"), globalAlpha: 1 });
    for (const box of [chosen, ...others]) {
      pen.lineWidth = box === chosen ? 2 : 1;
      const [left, right] = [box.start, box.end].map((time) =>
        clamp(free(time), -9, this.width + 9),
      );
      pen.strokeRect(left - 1, box.row.y - 0.5, right - left + 1.5, box.row.height);
    }
    for (const other of others) {
      const [call, work] = chosen.launch ? [other, chosen] : [chosen, other];
      const [x0, y0, x1, y1] = [
        free(call.start),
        call.row.y + call.row.height,
        free(work.start),
        work.row.y,
      ];
      pen.beginPath();
      pen.moveTo(x0, y0);
      pen.bezierCurveTo(x0, (y0 + y1) / 2, x1, (y0 + y1) / 2, x1, y1);
      pen.stroke();
    }
    pen.restore();
  }

  /** The box under a point of the canvas, or within `slack` pixels of it. */
  boxAt(x, y, slack) {
    const { zoom } = this.timeline,
      time = zoom.valueAt(x);
    const box = this.rows.find((row) => row.y <= y && y < row.y + row.height)?.nearest(time);
    const distance = box && (Math.max(box.start - time, time - box.end) / zoom.span) * this.width;
    return x >= this.left && distance <= slack ? box : undefined;
  }

  levelAt(x, y) {
    const curve = this.strips
      .flatMap((strip) => strip.curves)
      .find((one) => one.top <= y && y < one.bottom);
    const level = curve?.level[firstAtLeast(curve.time, this.timeline.zoom.valueAt(x)) - 1];
    return x < this.left || level === undefined
      ? undefined
      : [curve.name, amountText(level, SIZE_UNITS)];
  }
}
