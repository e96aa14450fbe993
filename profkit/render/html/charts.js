// A chart's frame, and what its drawings share. drawings.py writes their data.
//
// Bokeh reads `$$...$$` in titles and tick labels as TeX, and its tooltips as markup. So text
// from a trace goes only into its text glyphs and into our own elements.

const FONT = "system-ui, sans-serif";
let drawings = Promise.resolve();

class Chart {
  constructor(figure, grids) {
    const kinds = { columns: Columns, bars: Bars, curve: Curve, icicle: Icicle, points: Points };
    const views = JSON.parse(figure.firstChild.textContent);
    const title = figure.parentElement.querySelector(".title");
    this.figure = figure;
    this.grid = grids.find((grid) => grid.section === figure.parentElement);
    for (const {
      tips: [[heading, full]],
      labels,
    } of views) {
      if (heading === "Name") labels?.forEach((label, n) => names.add(full[n], label));
    }
    this.drawings = views.map((view) => new kinds[view.kind](view, this));
    this.drawing = this.drawings[0];
    this.legend = element("div", { className: "legend" });
    this.tip = element("div", { className: "tip", role: "status" });
    this.canvas = element("div", { className: "canvas", tabIndex: 0, role: "application" });
    this.canvas.ariaLabel = `${title.textContent} chart. The arrow keys move through its values.`;
    this.canvas.style.minHeight = `${this.drawing.height}px`;
    this.canvas.onkeydown = (event) => this.press(event);
    this.canvas.onblur = () => this.point();
    this.canvas.onpointerleave = (event) => event.pointerType === "touch" || this.point();
    figure.replaceChildren(this.legend, this.canvas, this.tip);

    const controls = element("div", { className: "controls" });
    if (this.drawing.update) {
      controls.append(searchBox("Highlight", (text) => this.highlight(text)));
    }
    if (views.length > 1) controls.append(this.switcher(views));
    if (this.drawing.limits) controls.append(this.zoomButtons());
    title.append(controls);
  }

  switcher(views) {
    const buttons = views.map((view, chosen) => {
      const onclick = () => {
        buttons.forEach((button, n) => (button.ariaPressed = String(n === chosen)));
        this.drawing = this.drawings[chosen];
        this.redraw();
      };
      return element("button", { ariaPressed: String(!chosen), onclick }, view.name);
    });
    return element("div", { className: "switcher", role: "group" }, ...buttons);
  }

  /** The chart holds the zoom, so that it outlasts a change of colours or of size. */
  zoomButtons() {
    const frame = () => [this.shown.frame.bbox.left, this.shown.frame.bbox.width];
    const zoom = new Zoom(this.canvas, frame, () =>
      this.shown?.model.x_range.setv({ start: zoom.start, end: zoom.end }),
    );
    const limits = this.drawings.map((drawing) => drawing.limits);
    const [low, high] = [
      Math.min(...limits.map(([low]) => low)),
      Math.max(...limits.map(([, high]) => high)),
    ];
    zoom.limit(low, high, (high - low) / 1e6);
    zoom.chosen = () => this.drawing.view.time[this.row];
    this.canvas.ondblclick = () => zoom.reset();
    return (this.zoom = zoom).buttons();
  }

  highlight(text) {
    this.matches = text && names.matcher(text);
    this.drawing.update();
  }

  /** One chart at a time, with a pause between them in which the browser paints. */
  redraw() {
    this.figure.ariaBusy = "true";
    drawings = drawings
      .then(() => new Promise((resume) => setTimeout(resume)))
      .then(() => this.draw())
      .catch(reportError);
  }

  async draw() {
    const { drawing, canvas } = this;
    const plot = drawing.plot(canvas.clientWidth);
    const rowAt = (event) => drawing.rowAt(event.x, event.y, event);
    plot.on_event("mousemove", (event) => this.point(rowAt(event), event));
    plot.on_event(
      "tap",
      (event) => (drawing.choose?.(rowAt(event)), this.point(rowAt(event), event)),
    );
    this.point();
    this.shown?.remove();
    canvas.replaceChildren();
    canvas.style.minHeight = `${drawing.height}px`;
    this.shown = await Bokeh.Plotting.show(plot, canvas);
    this.shown.canvas_view?.events_el?.removeAttribute("tabindex"); // one tab stop is enough
    const entries = drawing.legend.map(([name, color]) => {
      return element("span", { style: `--swatch: var(--${color})` }, name);
    });
    this.legend.replaceChildren(...entries, element("i", {}, drawing.hint ?? ""));
    this.figure.ariaBusy = "false";
  }

  press(event) {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    if (this.zoom?.press(event)) return event.preventDefault();
    const row = this.drawing.press(event.key, this.row);
    if (row === undefined) return;
    event.preventDefault();
    this.zoom?.reveal(this.drawing.view.time[row]);
    this.point(row, this.drawing.placeOf(row, this.canvas.clientWidth));
  }

  /** Mark a row and show its values near a point of the canvas. With no row, clear both. */
  point(row, at) {
    const { tip, canvas, drawing } = this;
    if (row !== this.row) drawing.mark?.(row);
    this.row = row;
    if (row === undefined) return tip.replaceChildren();
    const [[heading, titles], ...lines] = drawing.view.tips;
    const title = heading === "Name" ? titles[row] : `${heading} ${titles[row]}`;
    tip.replaceChildren(element("b", {}, title));
    for (const [name, values] of lines.filter(([, values]) => values[row] !== "-")) {
      tip.append(element("span", {}, name), element("span", {}, values[row]));
    }
    placeTip(tip, at.sx, canvas.offsetTop + at.sy, canvas.clientWidth);
  }
}

function blankPlot(width, height, [left, right], [bottom, top], options = {}) {
  return Bokeh.Plotting.figure({
    width,
    height,
    x_range: new Bokeh.Range1d({ start: left, end: right }),
    y_range: new Bokeh.Range1d({ start: bottom, end: top }),
    tools: [],
    toolbar_location: null,
    background_fill_color: null,
    border_fill_color: null,
    outline_line_color: null,
    ...options,
  });
}

const NO_AXES = { x_axis_type: null, y_axis_type: null, min_border: 0 };

function styleAxes(plot, unit, label) {
  const [[x], [y]] = [plot.xaxes, plot.yaxes];
  for (const axis of [x, y]) {
    axis.setv({
      axis_line_color: null,
      major_tick_line_color: null,
      minor_tick_line_color: null,
      major_label_text_color: themed("soft"),
      major_label_text_font: FONT,
      major_label_text_font_size: "12px",
      axis_label_text_color: themed("soft"),
      axis_label_text_font: FONT,
      axis_label_text_font_size: "12px",
      axis_label_text_font_style: "normal",
    });
  }
  x.axis_label = label;
  y.formatter = withUnit(unit);
  plot.xgrids[0].visible = false;
  plot.ygrids[0].grid_line_color = themed("line");
}

function withUnit(unit) {
  return new Bokeh.PrintfTickFormatter({ format: `%.9g ${unit}` });
}

function addLabels(plot, source, options = {}) {
  const fields = Object.fromEntries(["x", "y", "text"].map((field) => [field, { field }]));
  const style = { text_font: { value: FONT }, text_font_size: "12px", text_baseline: "middle" };
  plot.text({ ...fields, source, ...style, text_color: themed("ink"), ...options });
}

function sourceOf(data) {
  return new Bokeh.ColumnDataSource({ data });
}

const ruler = document.createElement("canvas").getContext("2d");
ruler.font = `12px ${FONT}`;

const letterWidths = new Map();

/** Letter by letter, since the timeline fits hundreds of labels for each frame. */
function widthOf(text) {
  let width = 0;
  for (const letter of text) {
    if (!letterWidths.has(letter)) letterWidths.set(letter, ruler.measureText(letter).width);
    width += letterWidths.get(letter);
  }
  return width;
}

function fitted(text, width) {
  if (widthOf(text) <= width) return text;
  let room = width - widthOf("…");
  const letters = [...text].filter((letter) => (room -= widthOf(letter)) >= 0);
  return letters.length > 2 ? `${letters.join("")}…` : "";
}
