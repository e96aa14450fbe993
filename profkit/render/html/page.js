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
  document.querySelectorAll(".grid").forEach((grid) => new Grid(grid));
  const charts = [...document.querySelectorAll("figure")].map((figure) => new Chart(figure));
  const drawAll = () => charts.forEach((chart) => chart.redraw());
  setUpScheme(drawAll);
  drawAll();

  let width = innerWidth, timer;
  addEventListener("resize", () => {
    clearTimeout(timer);
    if (innerWidth !== width) timer = setTimeout(() => ((width = innerWidth), drawAll()), 150);
  });
});
