// The words around the timeline: its legend, its hint, and the details of a box.

/** A line for the host's lanes, and one for the streams. */
function legendOf(strips) {
  const lanes = strips.flatMap((strip) => strip.lanes);
  const swatch = (look, style) => element("span", { style }, look[0].toUpperCase() + look.slice(1));
  const entries = [false, true].map((onDevice) => {
    const own = lanes.filter((lane) => lane.isStream === onDevice);
    const used = new Set(
      own.flatMap((lane) => lane.rows.flatMap((row) => row.boxes.map((box) => box.sort.look))),
    );
    return [...new Set([...Object.keys(LOOKS), ...used])]
      .filter((look) => used.has(look) && !["step", ...STAGES].includes(look))
      .map((look) => {
        const color = LOOKS[look] ?? "grey",
          isStrong = onDevice || STRONG.includes(look);
        const solid = isStrong
          ? `color-mix(in srgb, var(--${color}) 66%, transparent)`
          : `var(--${color}-fill)`;
        const hatched = `repeating-linear-gradient(135deg, var(--${color}) 0 1px, transparent 1px 3px)`;
        return swatch(look, `--swatch: ${HATCHED.includes(look) ? hatched : solid}`);
      });
  });
  if (strips.some((strip) => [...strip.path.values()].some((spans) => spans.boxes.length))) {
    entries[0].push(
      swatch("critical path", "--swatch: linear-gradient(transparent 60%, var(--ink) 60%)"),
    );
  }
  if (entries[1].length) entries[1].unshift(element("b", {}, "On streams:"));
  return entries.filter((line) => line.length).map((line) => element("div", {}, ...line));
}

function timelineHint() {
  const text = matchMedia("(pointer: coarse)").matches
    ? "Tap a box for its details. Pinch to zoom, and drag sideways to pan."
    : "Click a box for its details. Drag or Ctrl+scroll to zoom, then drag to pan. " +
      "Keys: arrows select, Enter zooms to the box, + and − zoom, A and D pan, L follows a launch, / searches.";
  return element("p", { className: "note" }, text);
}

function detailsOf(box, timeline) {
  const rowsOf = (name) =>
    timeline.grids.filter((grid) => grid.has(name)).map((grid) => grid.linkTo(name));
  const { sort } = box;
  const { lane } = box.row;
  const { strip } = lane;
  const goTo = (other, text) =>
    element("button", { className: "link", onclick: () => timeline.go(other) }, text);
  const facts = [
    ["Time", timeline.extent(box)],
    ["In the trace at", `${((strip.zero + box.start) / 1e6).toFixed(3)} ms`],
    ["Kind", sort.look + (strip.path.get(lane).cover(box) ? ", on the critical path" : "")],
    ...sort.facts.map(([heading, text, short = text]) => {
      if (heading === "Operator") return [heading, short, ...rowsOf(text)];
      if (heading !== "Launch" || !box.launch)
        return [heading, heading === "Shapes" ? text : short];
      return [
        heading,
        goTo(box.launch, short),
        `, ${timeline.time(box.start - box.launch.start)} earlier`,
      ];
    }),
  ];
  if (box.launched) {
    const [first, ...more] = box.launched;
    facts.push([
      "Launched",
      goTo(first, first.sort.short),
      more.length ? ` and ${more.length} more` : "",
    ]);
  }
  const fact = ([heading, ...value]) =>
    element("div", {}, element("dt", {}, heading), element("dd", {}, ...value));
  const close = element("button", { className: "close", ariaLabel: "Close the details" }, "×");
  close.onclick = () => (timeline.choose(), timeline.surface.focus({ preventScroll: true }));
  return [
    element("p", {}, element("b", {}, sort.short), ...rowsOf(sort.name)),
    element("dl", {}, ...facts.map(fact)),
    element("p", { className: "full", hidden: sort.short === sort.name }, sort.name),
    close,
  ];
}
