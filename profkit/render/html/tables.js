// Sorting, filtering and unfolding for the tables that grid.py writes.

const naturally = new Intl.Collator("en", { numeric: true }).compare;

class Grid {
  constructor(grid) {
    this.grid = grid;
    this.section = grid.parentElement;
    this.body = grid.querySelector("tbody");
    this.limit = Number(grid.dataset.limit);
    this.rows = [...this.body.rows].filter((row) => !row.matches(".rest"));
    this.asWritten = [...this.rows];
    this.remainders = [...this.body.querySelectorAll(".rest")];
    this.parents = parentsOf(this.rows);
    this.isTree = this.parents.size > 0;
    this.headings = [...grid.querySelectorAll("th")];
    this.first = new Set(this.rows.filter((row) => !row.matches(".more")));
    this.shortened = [...grid.querySelectorAll("td[title]")].map((cell) => [
      cell,
      cell.firstChild,
      cell.textContent,
    ]);
    this.shortened.forEach(([cell, , short]) => names.add(cell.title, short));
    const column = this.headings.findIndex((heading) => "names" in heading.dataset);
    this.named = new Map(column < 0 ? [] : this.rows.map((row) => [row, row.cells[column]]));
    this.names = new Set([...this.named.values()].map(fullText));
    this.names.forEach((name) => names.add(name));
    this.unfolded = false;
    if (this.rows.length > 1) this.headings.forEach((heading) => this.makeSortable(heading));
    this.addFolds();
    this.addControls();
    this.update();
    this.keepHeadingsInView();
  }

  makeSortable(heading) {
    const button = element("button", {}, heading.textContent);
    button.onclick = () => this.sort(heading);
    heading.replaceChildren(button);
  }

  addFolds() {
    this.folds = new Map();
    this.grid.classList.toggle("tree", this.isTree);
    for (const row of new Set(this.parents.values())) {
      const ariaLabel = `Rows inside ${row.cells[0].textContent}`;
      this.folds.set(
        row,
        element("button", { className: "fold", ariaLabel, onclick: () => this.fold(row) }),
      );
      row.cells[0].prepend(this.folds.get(row));
    }
  }

  addControls() {
    const { grid, section, shortened } = this;
    const controls = element("div", { className: "controls" });
    this.box = searchBox("Filter", (text) => this.filter(text && this.matcher(text)));
    if (this.rows.length > 5) controls.append(this.box);
    const spellOut = (on) => {
      grid.classList.toggle("spelt", on);
      for (const [cell, text, short] of shortened) text.data = on ? cell.title : short;
    };
    if (shortened.length) controls.append(toggle("Full names", spellOut));
    if (grid.querySelector("th.x, th.w")) {
      const widen = toggle("All columns", (on) => grid.classList.toggle("wide", on));
      widen.classList.toggle("phone-only", !grid.querySelector("th.x"));
      controls.append(widen);
    }
    if (section.querySelector("figure")) grid.prepend(controls);
    else section.querySelector(".title").append(controls);

    this.count = element("span", { role: "status" });
    this.more = element("button", {
      onclick: () => ((this.unfolded = !this.unfolded), this.update()),
    });
    this.foot = element("p", { className: "note count" }, this.count, this.more);
    grid.append(this.foot);
  }

  /** Headings can stick to the page only if the table needs no scrolling box of its own. */
  keepHeadingsInView() {
    const scroll = this.grid.querySelector(".scroll"),
      table = scroll.firstChild;
    const check = () => scroll.classList.toggle("fits", table.offsetWidth <= scroll.offsetWidth);
    new ResizeObserver(() => requestAnimationFrame(check)).observe(table);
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
    const sorted = this.rows.sort((a, b) => compare(values.get(a), values.get(b)));
    if (!this.isTree) this.first = new Set(sorted.slice(0, this.limit));
    else {
      this.rows = inPreorder(sorted, this.parents);
      this.first = this.firstOfTree(isText || ascending ? [] : sorted);
    }
    this.body.append(...this.rows, ...this.remainders);
    this.update();
  }

  /** Each open row keeps its number of children, which are now the first. The largest open too. */
  firstOfTree(largest) {
    const room = new Map(),
      first = new Set();
    for (const row of this.first)
      room.set(this.parents.get(row), (room.get(this.parents.get(row)) ?? 0) + 1);
    for (const row of this.rows) {
      const parent = this.parents.get(row),
        left = room.get(parent);
      if (!parent || (first.has(parent) && left > 0)) (first.add(row), room.set(parent, left - 1));
    }
    return new Set([...first, ...this.withAncestors(largest.slice(0, 10))]);
  }

  withAncestors(rows) {
    const found = new Set(rows);
    for (const row of found) if (this.parents.has(row)) found.add(this.parents.get(row));
    return found;
  }

  /** Show all of a row's children if any is hidden. Otherwise hide all that is inside it. */
  fold(row) {
    const children = this.rows.filter((other) => this.parents.get(other) === row);
    this.first = new Set(this.rows.filter((other) => !other.hidden));
    const gone = new Set([row]);
    if (children.some((child) => child.hidden)) children.forEach((child) => this.first.add(child));
    else
      for (const other of this.rows)
        if (gone.has(this.parents.get(other))) (gone.add(other), this.first.delete(other));
    this.unfolded = false;
    this.box.value = "";
    this.filter();
  }

  matcher(wanted) {
    const matches = names.matcher(wanted);
    const holds = (cell) => (!cell.cellIndex || cell.matches(".t, .p")) && matches(fullText(cell));
    return (row) => [...row.cells].some(holds);
  }

  filter(matches) {
    this.matches = matches;
    this.update();
  }

  update() {
    const { matches } = this;
    const found = matches && this.withAncestors(this.rows.filter(matches));
    const matching = matches ? this.rows.filter((row) => found.has(row)) : this.rows;
    const first = matches
      ? matching.slice(0, this.limit)
      : this.rows.filter((row) => this.first.has(row));
    const shown = new Set(this.unfolded ? matching : first);
    for (const row of this.rows) row.hidden = !shown.has(row);
    for (const row of this.remainders) row.hidden = Boolean(matches) && !matches(row);
    const open = new Set([...shown].map((row) => this.parents.get(row)));
    for (const [row, button] of this.folds) button.ariaExpanded = String(open.has(row));
    this.grid.classList.add("live");

    const [some, all] = [shown.size, this.rows.length].map((n) => n.toLocaleString("en"));
    const count = matches ? `; ${matching.length.toLocaleString("en")} match` : "";
    this.count.textContent = `Showing ${some} of ${all} rows${count}.`;
    this.more.textContent = this.unfolded ? "Show fewer" : "Show all";
    this.more.hidden = first.length === matching.length;
    this.foot.hidden = this.more.hidden && !matches;
  }

  // Links between the rows and the charts

  has(name) {
    return this.names.has(name);
  }

  linkTo(name) {
    const rows = () => this.rows.filter((row) => fullText(this.named.get(row)) === name);
    const link = linkTo(this.section, this.section.querySelector("h2").textContent, () =>
      this.reveal(rows()),
    );
    return Object.assign(link, { className: "chip", title: "Show its rows" });
  }

  /** Mark these rows, show them among the first, and move to them. */
  reveal(rows) {
    for (const row of this.rows) row.classList.toggle("marked", rows.includes(row));
    this.withAncestors(rows).forEach((row) => this.first.add(row));
    this.box.value = "";
    this.filter();
    Object.assign(rows[0], { tabIndex: -1 }).focus({ preventScroll: true });
    rows[0].scrollIntoView({ block: "center" });
  }

  linkNames(timeline) {
    for (const cell of this.named.values()) {
      const [name, text, shown] = [fullText(cell), cell.lastChild, cell.textContent];
      if (timeline.known.has(name))
        cell.append(timeline.link(text, () => timeline.showName(name, shown)));
    }
  }
}

function fullText(cell) {
  return cell.title || cell.textContent.trimEnd();
}

function parentsOf(rows) {
  const parents = new Map(),
    path = [];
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
  const ordered = [],
    stack = children.get(undefined);
  while (stack.length) {
    ordered.push(stack.pop());
    stack.push(...children.get(ordered.at(-1)));
  }
  return ordered;
}
