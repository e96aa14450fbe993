// Small helpers for all the scripts, the colour scheme, and the start.

const root = document.documentElement;
root.classList.add("scripted");

/** Strings become text nodes, so nothing from a trace is ever parsed as markup. */
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function toggle(label, changed) {
  const button = element("button", { ariaPressed: "false" }, label);
  button.onclick = () => {
    button.ariaPressed = String(button.ariaPressed === "false");
    changed(button.ariaPressed === "true");
  };
  return button;
}

function searchBox(label, changed) {
  const box = element("input", { type: "search", placeholder: label, ariaLabel: label });
  box.oninput = () => changed(box.value.trim().toLowerCase());
  return box;
}

/** A link that scrolls to a section, so that the browser's Back button returns, and then acts. */
function linkTo(section, text, act) {
  return element("a", { href: `#${section.id}`, onclick: () => void setTimeout(act) }, text);
}

function clamp(value, low, high) {
  return Math.min(Math.max(value, low), high);
}

/** Beside a point of its figure. On a phone page.css puts it beneath the chart instead. */
function placeTip(tip, x, y, width) {
  const fits = x + 14 + tip.offsetWidth < width;
  tip.style.left = `${Math.max(fits ? x + 14 : x - 14 - tip.offsetWidth, 0)}px`;
  tip.style.top = `${y + 14}px`;
}

function linkFindings(timeline, grids) {
  for (const [row, card] of document.querySelectorAll(".findings li").entries()) {
    const { cause, event } = card.dataset,
      heading = card.querySelector("h3"),
      title = heading.textContent;
    const links = grids.filter((grid) => grid.has(event)).map((grid) => grid.linkTo(event));
    if (links.length) links.unshift(element("span", {}, "Rows of its example:"));
    if (timeline?.sceneOf(row, cause)) {
      const link = timeline.link("Show in the timeline", () =>
        timeline.showFinding(row, cause, title),
      );
      links.unshift(Object.assign(link, { className: "chip main" }));
    }
    if (links.length) card.lastChild.append(element("p", { className: "links" }, ...links));
  }
}

function themed(name) {
  return getComputedStyle(root).getPropertyValue(`--${name}`).trim();
}

function setUpScheme(changed) {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const button = element("button", { className: "scheme" });
  const choose = (dark) => {
    root.dataset.scheme = dark ? "dark" : "light";
    button.textContent = dark ? "Light" : "Dark";
  };
  button.onclick = () => (choose(root.dataset.scheme === "light"), changed());
  system.onchange = () => (choose(system.matches), changed());
  choose(system.matches);
  document.querySelector("nav").append(button);
}

document.addEventListener("DOMContentLoaded", () => {
  const all = (selector) => [...document.querySelectorAll(selector)];
  const grids = all(".grid").map((grid) => new Grid(grid));
  const [timeline] = all("figure.timeline").map((figure) => new Timeline(figure, grids));
  const charts = all("figure.chart").map((figure) => new Chart(figure, grids));
  if (timeline) grids.forEach((grid) => grid.linkNames(timeline));
  linkFindings(timeline, grids);
  const drawAll = () => [timeline, ...charts].forEach((chart) => chart?.redraw());
  setUpScheme(drawAll);
  drawAll();

  let width = innerWidth,
    timer;
  addEventListener("resize", () => {
    clearTimeout(timer);
    if (innerWidth !== width) timer = setTimeout(() => ((width = innerWidth), drawAll()), 150);
  });
});
