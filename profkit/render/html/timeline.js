// The timeline: choosing a step, selecting, searching, and the links to and from it.

const NARROWEST_NS = 200;
const STAGES = ["dataloader", "forward", "backward", "optimization"];
const GUIDES = ["step", ...STAGES, "layer", "idle"]; // These stay lit around a finding's evidence.

class Timeline {
  constructor(figure, grids) {
    const data = JSON.parse(figure.firstChild.textContent);
    Object.assign(this, { figure, grids, data, unit: data.unit?.replace("us", "µs") });
    for (const [n, short] of Object.entries(data.short)) names.add(data.texts[n], short);
    this.known = new Set();
    for (const scene of data.scenes) {
      scene.names = new Set(
        scene.strips.flatMap((strip) => strip.sorts.map((sort) => data.texts[sort[1]])),
      );
      scene.names.forEach((name) => (names.add(name), this.known.add(name)));
    }
    this.tracks = new Tracks(this);
    const { axis, canvas, labels } = this.tracks;
    this.surface = element(
      "div",
      { className: "tracks", tabIndex: 0, role: "application" },
      canvas,
      labels,
    );
    this.surface.ariaLabel =
      "Timeline. The arrow keys select, plus and minus zoom, and A and D pan.";
    this.zoom = new Zoom(
      this.surface,
      () => [this.tracks.left, this.tracks.width],
      () => this.repaint(),
    );
    this.zoom.chosen = () => this.chosen && (this.chosen.start + this.chosen.end) / 2;
    this.legend = element("div", { className: "legend" });
    this.found = element("p", { className: "found", role: "status" });
    this.details = element("div", { className: "details", role: "status" });
    this.notes = element("div");
    this.tip = element("div", { className: "tip" });
    const frame = element("div", {}, axis, this.surface, this.details);
    figure.replaceChildren(this.legend, this.found, frame, this.notes, this.tip);
    this.addControls(figure.parentElement.querySelector(".title"));
    this.listen();
    this.open(data.scenes[0], false);
  }

  addControls(title) {
    const { scenes } = this.data;
    this.buttons = scenes.map((scene) =>
      element("button", { onclick: () => this.open(scene) }, scene.name),
    );
    this.box = searchBox("Search", (text) => this.search(text && names.matcher(text)));
    this.box.onkeydown = (event) => {
      if (event.key === "Enter") this.next(event.shiftKey ? -1 : 1);
    };
    const switcher = element(
      "div",
      { className: "switcher", role: "group", hidden: !scenes[1] },
      ...this.buttons,
    );
    title.append(
      element("div", { className: "controls" }, switcher, this.box, this.zoom.buttons()),
    );
  }

  listen() {
    const { surface, tracks, zoom } = this;
    const pointOf = (event) => [
      zoom.pixelOf(event),
      event.clientY - surface.getBoundingClientRect().top,
    ];
    const boxOf = (event) =>
      tracks.boxAt(...pointOf(event), event.pointerType === "touch" ? 14 : 3);
    surface.onclick = (event) => {
      if (zoom.dragged || event.detail > 1 || event.target.closest("button")) return;
      this.choose(boxOf(event));
      if (this.chosen) this.uncover(this.chosen);
    };
    surface.ondblclick = () => this.chosen && zoom.around(this.chosen.start, this.chosen.end);
    surface.onpointerleave = () => this.tip.replaceChildren();
    surface.onpointermove = (event) => {
      const box = boxOf(event),
        [x, y] = pointOf(event);
      const [name, value] = (box ? [box.sort.short, this.extent(box)] : tracks.levelAt(x, y)) ?? [];
      if (!name || event.buttons || event.pointerType === "touch")
        return this.tip.replaceChildren();
      this.tip.replaceChildren(element("b", {}, name), element("span", {}, value));
      placeTip(this.tip, x, surface.offsetTop + y, surface.clientWidth);
    };
    surface.onkeydown = (event) => {
      if (event.target !== surface || event.ctrlKey || event.metaKey || event.altKey) return;
      if (event.key === "Escape") (this.choose(), this.clear());
      if (zoom.press(event) || this.press(event.key)) event.preventDefault();
    };
  }

  /** A scene is unpacked when it is first shown. */
  open(scene, draws = true) {
    const { texts, short, scenes, notes } = this.data;
    this.scene = scene;
    this.strips = scene.unpacked ??= scene.strips.map((strip) => new Strip(strip, texts, short));
    this.buttons.forEach((button, n) => (button.ariaPressed = String(scenes[n] === scene)));
    this.notes.replaceChildren(
      ...[...scene.notes, ...notes].map((text) => element("p", { className: "note" }, text)),
    );
    this.zoom.limit(0, Math.max(...this.strips.map((strip) => strip.length)), NARROWEST_NS);
    this.legend.replaceChildren(...legendOf(this.strips));
    this.choose();
    this.light();
    if (draws) this.redraw();
  }

  redraw() {
    this.tracks.layOut(this.surface.clientWidth, this.strips);
    this.tracks.paint();
  }

  repaint() {
    this.frame ??= requestAnimationFrame(() => ((this.frame = null), this.tracks.paint()));
  }

  unfold(lane, open) {
    lane.label.ariaExpanded = String(open);
    this.redraw();
  }

  time(nanos) {
    return amountText(nanos, TIME_UNITS, this.unit);
  }

  extent(box) {
    return (
      this.time(box.busy) +
      (box.count > 1 ? ` in ${box.count.toLocaleString("en")} merged events` : "")
    );
  }

  // Selecting

  choose(box) {
    this.chosen = box;
    this.details.classList.toggle("pinned", Boolean(box));
    this.details.replaceChildren(...(box ? detailsOf(box, this) : [timelineHint()]));
    this.repaint();
  }

  /** Select a box and bring it into view. */
  go(box, focuses = true) {
    if (box.row.height < ROW) this.unfold(box.row.lane, true);
    this.zoom.reveal(box.start, box.end);
    this.choose(box);
    if (focuses) this.surface.focus({ preventScroll: true });
    this.uncover(box);
  }

  /** Scroll the page if the box lies under the axis or the details. */
  uncover(box) {
    const y = this.surface.getBoundingClientRect().top + box.row.y;
    const [top, bottom] = [70, innerHeight - this.details.offsetHeight - 2 * ROW];
    scrollBy(0, y - clamp(y, top, Math.max(bottom, top)));
  }

  press(key) {
    const { chosen, zoom } = this,
      { rows } = this.tracks;
    if (key === "/") return (this.box.focus(), true);
    if (!chosen) return key.startsWith("Arrow") && (this.go(rows[0].nearest(zoom.anchor())), true);
    if (key === "Enter") return (zoom.around(chosen.start, chosen.end), true);
    const { boxes } = chosen.row,
      level = rows.indexOf(chosen.row);
    const middle = (Math.max(chosen.start, zoom.start) + Math.min(chosen.end, zoom.end)) / 2;
    const moves = {
      ArrowLeft: boxes[chosen.position - 1],
      ArrowRight: boxes[chosen.position + 1],
      ArrowUp: rows[level - 1]?.nearest(middle),
      ArrowDown: rows[level + 1]?.nearest(middle),
      Home: boxes[0],
      End: boxes.at(-1),
      l: chosen.launch ?? chosen.launched?.[0],
    };
    key = key === "L" ? "l" : key;
    return key in moves && (this.go(moves[key] ?? chosen), true);
  }

  // Searching, and the evidence of findings

  search(matches) {
    Object.assign(this, { matches, cause: undefined });
    this.light();
  }

  clear() {
    this.box.value = "";
    this.search();
  }

  /** Decide which boxes stand out, and say how many do. */
  light() {
    const { matches, cause, strips } = this;
    const boxes = strips.flatMap((strip) => strip.boxes);
    let lit;
    if (matches) {
      const holds = ({ name, facts }) =>
        matches(name) || (!matches.isExact && facts.some(([, text]) => matches(text)));
      const sorts = new Set(strips.flatMap((strip) => strip.sorts).filter(holds));
      const byName = new Set([...sorts].filter((sort) => matches(sort.name)));
      lit = boxes.filter((box) => (byName.size ? byName : sorts).has(box.sort));
    } else if (strips.some((strip) => strip.evidence.has(cause))) {
      lit = boxes.filter((box) =>
        box.row.lane.strip.evidence.get(cause)?.get(box.row.lane).cover(box),
      );
    }
    this.hits = lit?.sort((a, b) => a.start - b.start) ?? [];
    const chosen = new Set(this.hits);
    const guides = (box) => GUIDES.includes(box.sort.look);
    this.isLit = lit
      ? (box) => chosen.has(box) || (Boolean(cause) && guides(box))
      : (box) => !box.sort.faded;
    this.sayWhatIsLit();
    this.repaint();
  }

  sayWhatIsLit() {
    const { hits, matches, cause } = this;
    const button = (text, onclick) => element("button", { className: "link", onclick }, text);
    const count = `${hits.length.toLocaleString("en")} ${hits.length === 1 ? "box matches" : "boxes match"}`;
    const isMarked = this.strips.some((strip) => strip.evidence.has(cause));
    const text = isMarked
      ? `Marked in blue: the evidence for “${this.causeTitle}”.`
      : `${count} in this step.`;
    const moves = hits.length
      ? [button("Previous", () => this.next(-1)), button("Next", () => this.next(1))]
      : [];
    this.found.replaceChildren(
      ...(matches || isMarked ? [text, ...moves, button("Clear", () => this.clear())] : []),
    );
  }

  next(direction) {
    const { hits, chosen } = this;
    if (!hits.length) return;
    const at = hits.indexOf(chosen);
    this.visit(hits.at(at < 0 ? Math.min(direction, 0) : (at + direction) % hits.length));
  }

  /** Select a box, and zoom in if it is too narrow to see. */
  visit(box) {
    const { zoom, tracks } = this;
    if (((box.end - box.start) / zoom.span) * tracks.width < 6) zoom.around(box.start, box.end, 8);
    this.go(box, false);
  }

  /** Light all boxes of a name, in a step that has it, and select the longest. */
  showName(name, shown) {
    if (!this.scene.names.has(name))
      this.open(this.data.scenes.find((scene) => scene.names.has(name)));
    this.box.value = shown;
    this.search(Object.assign((text) => text === name, { isExact: true }));
    this.zoom.reset();
    this.go(
      this.hits.reduce((a, b) =>
        b.busy - b.sort.faded * 1e18 > a.busy - a.sort.faded * 1e18 ? b : a,
      ),
    );
  }

  sceneOf(row, cause) {
    const { scenes } = this.data;
    const marks = (scene) => scene.strips.some((strip) => cause in strip.evidence);
    return scenes.find((scene) => row in scene.examples) ?? scenes.find(marks);
  }

  showFinding(row, cause, title) {
    this.box.value = "";
    Object.assign(this, { cause, causeTitle: title, matches: undefined });
    this.open(this.sceneOf(row, cause));
    const spans = this.strips
      .flatMap((strip) => [...(strip.evidence.get(cause)?.values() ?? [])])
      .flatMap((row) => row.boxes);
    const longest = spans.reduce((a, b) => (b.end - b.start > a.end - a.start ? b : a), spans[0]);
    const [start, end] = this.scene.examples[row] ?? [longest.start, longest.end];
    // A short example means little without its neighbours.
    this.zoom.around(start, end, clamp((0.02 * this.zoom.high) / (end - start || 1), 0.3, 8));
    const misfit = (box) => Math.abs(box.start - start) + Math.abs(box.end - end);
    const boxes = [...this.hits, ...this.strips.flatMap((strip) => strip.boxes)];
    const closest = (some) => some.reduce((a, b) => (misfit(b) < misfit(a) ? b : a), some[0]);
    // An example may be one event, several, or the time between two.
    const same = boxes.filter((box) => misfit(box) <= (end - start) / 4);
    const best =
      closest(same) ?? closest(this.hits.filter((box) => start <= box.start && box.end <= end));
    this.surface.focus({ preventScroll: true });
    if (best) this.go(best);
  }

  /** A link that scrolls here, so that the browser's Back button returns, and then acts. */
  link(text, act) {
    return linkTo(this.figure.parentElement, text, act);
  }
}
