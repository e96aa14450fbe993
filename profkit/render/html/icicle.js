// A tree as nested boxes with its top first: the flame graph, and whatever else has parts.

const ROW_HEIGHT = 22;

class Icicle {
  hint = "Click a box to zoom, or use the arrow keys, Enter and Escape.";

  constructor(view, chart) {
    this.view = view;
    this.chart = chart;
    this.legend = view.legend.filter(([name]) => name).map(([name, c]) => [name, `${c}-fill`]);
    this.top = { depth: 0, left: 0, width: 1, children: [] };
    const path = [this.top];
    this.nodes = view.depth.map((depth, row) => {
      const node = { row, depth: depth + 1, parent: path[depth], children: [] };
      node.parent.children.push(node);
      return (path[depth + 1] = node);
    });
    for (const node of [this.top, ...this.nodes]) this.divide(node);
    this.focus = this.top;
    this.height = (Math.max(...view.depth) + 2) * ROW_HEIGHT;
  }

  /** Rounded clocks let children outlast their parent a little, so they may have to shrink. */
  divide(node) {
    const { size } = this.view;
    const sum = node.children.reduce((sum, child) => sum + size[child.row], 0);
    let left = node.left;
    for (const child of node.children) {
      child.left = left;
      child.width = (node.width * size[child.row]) / Math.max(size[node.row] ?? 0, sum);
      left += child.width;
    }
  }

  plot(width) {
    this.width = width;
    this.boxes = sourceOf({});
    this.marker = sourceOf({});
    this.figure = blankPlot(width, this.height, [0, width], [1, 0], NO_AXES);
    this.update();
    const sides = ["left", "right", "top", "bottom"].map((field) => [field, { field }]);
    const box = Object.fromEntries(sides);
    const fill = { fill_color: { field: "color" }, fill_alpha: { field: "alpha" } };
    this.figure.quad({ ...box, source: this.boxes, ...fill, line_color: null });
    this.figure.quad({ ...box, source: this.marker, fill_color: null, line_color: themed("ink") });
    addLabels(this.figure, this.boxes);
    return this.figure;
  }

  /** The box of a node in pixels. The ancestors of the focus fill the width. */
  box(node) {
    const { focus, width } = this;
    const at = (share) => Math.min(Math.max((share - focus.left) / focus.width, 0), 1) * width;
    const top = node.depth * ROW_HEIGHT;
    const [left, right] = [at(node.left), at(node.left + node.width)];
    return { left, right, top, bottom: top + ROW_HEIGHT - 1 };
  }

  update() {
    if (!this.figure) return;
    const { view } = this, wanted = this.chart.matches;
    const colors = view.legend.map(([, color]) => themed(`${color}-fill`));
    const matches = (node) => node !== this.top && wanted(view.tips[0][1][node.row]);
    this.drawn = [this.top, ...this.nodes]
      .map((node) => ({ node, ...this.box(node) }))
      .filter(({ left, right }) => right - left >= 0.5);
    const rows = this.drawn.map(({ node, left, right, top, bottom }) => ({
      left,
      right: right - Math.min(1, (right - left) / 3),
      top,
      bottom,
      color: colors[view.group[node.row]] ?? themed("grey-fill"),
      alpha: wanted ? (matches(node) ? 1 : 0.2) : node.depth < this.focus.depth ? 0.5 : 1,
      x: left + 5,
      y: top + ROW_HEIGHT / 2,
      text: right - left > 28 ? this.label(node, right - left - 10, matches) : "",
    }));
    this.boxes.data = Object.fromEntries(Object.keys(rows[0]).map((k) => [k, rows.map((r) => r[k])]));
    this.mark();
    this.height = Math.max(...rows.map((row) => row.bottom)) + 1;
    this.figure.height = this.figure.y_range.start = this.height;
  }

  label(node, width, matches) {
    const { labels, tips, total } = this.view;
    if (node === this.top) {
      const found = this.chart.matches ? `, of which ${this.shareOf(matches)}% highlighted` : "";
      return fitted(`All: ${total}${found}`, width);
    }
    const [name, short, value] = [tips[0][1], labels, tips[1][1]].map((texts) => texts[node.row]);
    const fits = (text) => widthOf(text) <= width;
    return [`${name}   ${value}`, `${short}   ${value}`].find(fits) ?? fitted(short, width);
  }

  /** A match inside another is not added again. */
  shareOf(matches) {
    const within = (node) =>
      matches(node) ? node.width : node.children.reduce((sum, child) => sum + within(child), 0);
    return (100 * within(this.top)).toFixed(1);
  }

  mark(row) {
    if (!this.marker) return;
    const { left, right, top, bottom } = this.box(this.nodes[row] ?? this.top);
    const box = Object.entries({ left: left + 1, right: Math.max(right - 2, left + 1), top, bottom });
    this.marker.data = Object.fromEntries(box.map(([k, v]) => [k, row === undefined ? [] : [v]]));
  }

  rowAt(x, y) {
    const holds = (box) => box.left <= x && x < box.right && box.top <= y && y < box.bottom + 1;
    return this.drawn.find(holds)?.node.row;
  }

  choose(row) {
    this.focus = this.nodes[row] ?? this.top;
    this.update();
    this.mark(row);
  }

  press(key, row) {
    const node = this.nodes[row];
    if (!node) {
      if (key === "Escape") this.choose();
      return key.startsWith("Arrow") ? (this.focus.row ?? 0) : undefined;
    }
    if (key === "Enter" || key === "Escape") {
      this.choose(key === "Enter" ? row : undefined);
      return row;
    }
    const siblings = node.parent.children, position = siblings.indexOf(node);
    const moves = {
      ArrowUp: node.parent,
      ArrowDown: node.children[0],
      ArrowLeft: siblings[position - 1],
      ArrowRight: siblings[position + 1],
    };
    if (!(key in moves)) return undefined;
    const next = moves[key]?.row ?? row, { left, right } = this.box(this.nodes[next]);
    if (right - left < 0.5 && this.nodes[next].depth <= this.focus.depth) this.choose(next);
    return next;
  }

  placeOf(row) {
    const { left, bottom } = this.box(this.nodes[row]);
    return { sx: left, sy: bottom - 10 };
  }
}
