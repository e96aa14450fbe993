// Sorting, filtering and unfolding for the tables that grid.py writes.

const naturally = new Intl.Collator("en", { numeric: true }).compare;

class Grid {
  constructor(grid) {
    this.grid = grid;
    this.body = grid.querySelector("tbody");
    this.limit = Number(grid.dataset.limit);
    this.rows = [...this.body.rows].filter((row) => !row.matches(".rest"));
    this.remainders = [...this.body.querySelectorAll(".rest")];
    this.parents = parentsOf(this.rows);
    this.isTree = this.parents.size > 0;
    this.headings = [...grid.querySelectorAll("th")];
    this.wanted = "";
    this.unfolded = this.sorted = false;
    if (this.rows.length > 1) this.headings.forEach((heading) => this.makeSortable(heading));
    this.addControls();
    this.update();
  }

  makeSortable(heading) {
    const button = element("button", {}, heading.textContent);
    button.onclick = () => this.sort(heading);
    heading.replaceChildren(button);
  }

  addControls() {
    const { grid } = this;
    const controls = element("div", { className: "controls" });
    if (this.rows.length > 5) {
      controls.append(searchBox("Filter", (text) => ((this.wanted = text), this.update())));
    }
    const shortened = [...grid.querySelectorAll("td[title]")].map((cell) => [cell, cell.textContent]);
    const spellOut = (on) => {
      grid.classList.toggle("spelt", on);
      for (const [cell, short] of shortened) cell.textContent = on ? cell.title : short;
    };
    if (shortened.length) controls.append(toggle("Full names", spellOut));
    if (grid.querySelector("th.x, th.w")) {
      const widen = toggle("All columns", (on) => grid.classList.toggle("wide", on));
      widen.classList.toggle("phone-only", !grid.querySelector("th.x"));
      controls.append(widen);
    }
    const section = grid.parentElement;
    if (section.querySelector("figure")) grid.prepend(controls);
    else section.querySelector(".title").append(controls);

    this.count = element("span", { role: "status" });
    this.more = element("button", {
      onclick: () => ((this.unfolded = !this.unfolded), this.update()),
    });
    this.foot = element("p", { className: "note count" }, this.count, this.more);
    grid.append(this.foot);
  }

  /** What was not measured goes last either way, and a tree's rows stay under their parents. */
  sort(heading) {
    const isText = heading.matches(".t, .p");
    const ascending = heading.ariaSort ? heading.ariaSort === "descending" : isText;
    this.headings.forEach((other) => (other.ariaSort = null));
    heading.ariaSort = ascending ? "ascending" : "descending";
    const values = new Map(
      this.rows.map((row) => {
        const cell = row.cells[heading.cellIndex];
        return [row, isText ? cell.textContent : (cell.dataset.v ?? "-")];
      }),
    );
    const compare = (a, b) =>
      (a === "-") - (b === "-") || (ascending ? 1 : -1) * (isText ? naturally(a, b) : a - b);
    this.rows.sort((a, b) => compare(values.get(a), values.get(b)));
    if (this.isTree) this.rows = inPreorder(this.rows, this.parents);
    this.body.append(...this.rows, ...this.remainders);
    this.sorted = true;
    this.update();
  }

  matches(row) {
    const holds = (cell) => `${cell.textContent}\n${cell.title}`.toLowerCase().includes(this.wanted);
    return [...row.cells].some((cell) => (!cell.cellIndex || cell.matches(".t, .p")) && holds(cell));
  }

  matching() {
    if (!this.wanted) return this.rows;
    const found = new Set(this.rows.filter((row) => this.matches(row)));
    for (const row of found) if (this.parents.has(row)) found.add(this.parents.get(row));
    return this.rows.filter((row) => found.has(row));
  }

  update() {
    const matching = this.matching();
    const asWritten = !this.wanted && (!this.sorted || this.isTree);
    const first = asWritten
      ? matching.filter((row) => !row.matches(".more"))
      : matching.slice(0, this.limit);
    const shown = new Set(this.unfolded ? matching : first);
    for (const row of this.rows) row.hidden = !shown.has(row);
    for (const row of this.remainders) row.hidden = !this.matches(row);
    this.grid.classList.add("live");

    const [some, all] = [shown.size, this.rows.length].map((n) => n.toLocaleString("en"));
    const found = this.wanted ? `; ${matching.length.toLocaleString("en")} match` : "";
    this.count.textContent = `Showing ${some} of ${all} rows${found}.`;
    this.more.textContent = this.unfolded ? "Show fewer" : "Show all";
    this.more.hidden = first.length === matching.length;
    this.foot.hidden = this.more.hidden && !this.wanted;
  }
}

function parentsOf(rows) {
  const parents = new Map(), path = [];
  for (const row of rows) {
    const depth = Number(row.dataset.depth ?? 0);
    path[depth] = row;
    if (depth) parents.set(row, path[depth - 1]);
  }
  return parents;
}

function inPreorder(rows, parents) {
  const children = new Map([undefined, ...rows].map((row) => [row, []]));
  for (const row of rows) children.get(parents.get(row)).unshift(row);
  const ordered = [], stack = children.get(undefined);
  while (stack.length) {
    ordered.push(stack.pop());
    stack.push(...children.get(ordered.at(-1)));
  }
  return ordered;
}
