// The visible part of an axis, and the gestures, keys and buttons that move it.

const DRAG_PIXELS = 5;
const ZOOM_FACTOR = 2;

class Zoom {
  /** `frame` gives the left edge and the width of the axis within `surface`. */
  constructor(surface, frame, changed) {
    Object.assign(this, { surface, frame, changed, pointers: new Map() });
    this.band = element("div", { className: "band" });
    surface.classList.add("zooms");
    surface.addEventListener("pointerdown", (event) => this.grab(event));
    surface.addEventListener("pointermove", (event) => this.drag(event));
    surface.addEventListener("pointerup", (event) => this.release(event));
    surface.addEventListener("pointercancel", (event) => this.release(event));
    surface.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
  }

  /** Set the limits and the narrowest view, and show all. */
  limit(low, high, least) {
    Object.assign(this, { low, high, least, start: low, end: high });
  }

  get span() {
    return this.end - this.start;
  }

  get isWhole() {
    return this.span >= (this.high - this.low) * (1 - 1e-9);
  }

  show(start, end) {
    const span = clamp(
      end - start,
      Math.min(this.least, this.high - this.low),
      this.high - this.low,
    );
    this.start = clamp((start + end - span) / 2, this.low, this.high - span);
    this.end = this.start + span;
    this.changed();
  }

  reset() {
    this.show(this.low, this.high);
  }

  /** Show a stretch with something of what is around it. */
  around(start, end, margin = 0.25) {
    this.show(start - (end - start) * margin, end + (end - start) * margin);
  }

  scale(factor, at = this.anchor()) {
    factor = Math.min(factor, Math.max(this.span / this.least, 1));
    this.show(at - (at - this.start) / factor, at + (this.end - at) / factor);
  }

  /** What stays in place under the keys and buttons: what was chosen, if that is in view. */
  anchor() {
    const chosen = this.chosen?.();
    return this.start <= chosen && chosen <= this.end ? chosen : this.start + this.span / 2;
  }

  pan(share) {
    this.show(this.start + share * this.span, this.end + share * this.span);
  }

  pixelOf(event) {
    return event.clientX - this.surface.getBoundingClientRect().left;
  }

  valueAt(pixel) {
    const [left, width] = this.frame();
    return this.start + ((pixel - left) / width) * this.span;
  }

  grab(event) {
    if (event.button || event.target.closest("button")) return;
    if (event.isPrimary) this.pointers.clear();
    this.pointers.set(event.pointerId, this.pixelOf(event));
    this.dragged = this.pointers.size > 1;
    // With all in view there is nowhere to pan, so a mouse chooses a stretch instead.
    this.chooses = event.pointerType === "mouse" && (this.isWhole || event.shiftKey);
  }

  drag(event) {
    const { pointers } = this,
      id = event.pointerId;
    const [from, to] = [pointers.get(id), this.pixelOf(event)];
    if (from === undefined || (event.pointerType === "mouse" && !event.buttons)) return;
    if (!this.dragged && Math.abs(to - from) < DRAG_PIXELS) return;
    this.dragged = true;
    this.surface.setPointerCapture(id);
    if (this.chooses) {
      Object.assign(this.band.style, {
        left: `${Math.min(from, to)}px`,
        width: `${Math.abs(to - from)}px`,
      });
      return this.surface.append(this.band);
    }
    const [, other] = [...pointers].find(([key]) => key !== id) ?? [];
    if (other === undefined) this.pan((from - to) / this.frame()[1]);
    else
      this.scale(
        Math.max(Math.abs(to - other), 10) / Math.max(Math.abs(from - other), 10),
        this.valueAt(other),
      );
    pointers.set(id, to);
  }

  release(event) {
    const from = this.pointers.get(event.pointerId);
    this.pointers.delete(event.pointerId);
    if (!this.band.isConnected) return;
    this.band.remove();
    const ends = [from, this.pixelOf(event)].map((pixel) =>
      clamp(this.valueAt(pixel), this.start, this.end),
    );
    if (event.type === "pointerup") this.show(Math.min(...ends), Math.max(...ends));
  }

  /** A plain turn of the wheel scrolls the page. A touchpad's pinch comes as one with Ctrl. */
  wheel(event) {
    const size = event.deltaMode ? 30 : 1;
    const across = event.deltaX || (event.shiftKey ? event.deltaY : 0);
    if (event.ctrlKey || event.metaKey) {
      this.scale(
        Math.exp(-clamp(event.deltaY * size, -40, 40) / 100),
        this.valueAt(this.pixelOf(event)),
      );
    } else if (!this.isWhole && Math.abs(across) >= Math.abs(event.deltaY)) {
      this.pan((across * size) / this.frame()[1]);
    } else return;
    event.preventDefault();
  }

  /** Whether the key was one of its own. */
  press({ key, shiftKey }) {
    key = (shiftKey && { ArrowLeft: "a", ArrowRight: "d" }[key]) || key.toLowerCase();
    if (["+", "=", "w"].includes(key)) this.scale(ZOOM_FACTOR);
    else if (["-", "s"].includes(key)) this.scale(1 / ZOOM_FACTOR);
    else if (["a", "d"].includes(key)) this.pan(key === "a" ? -0.2 : 0.2);
    else if (["0", "escape"].includes(key)) this.reset();
    else return false;
    return true;
  }

  /** Bring a stretch into view without zooming. */
  reveal(start, end = start) {
    if (end < this.start || start > this.end)
      this.show(start - this.span / 2, start + this.span / 2);
  }

  buttons() {
    const button = (text, ariaLabel, onclick) =>
      element("button", { ariaLabel, title: ariaLabel, onclick }, text);
    return element(
      "div",
      { className: "switcher", role: "group" },
      button("+", "Zoom in", () => this.scale(ZOOM_FACTOR)),
      button("−", "Zoom out", () => this.scale(1 / ZOOM_FACTOR)),
      button("All", "Zoom to all", () => this.reset()),
    );
  }
}
