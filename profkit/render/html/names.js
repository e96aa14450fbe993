// Finding a name by what the page shows of it, or by the whole of it.

class Names {
  /** For each full name, all its spellings on the page in lower case. */
  spellings = new Map();

  add(full, shown = full) {
    if (!this.spellings.has(full)) this.spellings.set(full, new Set([full.toLowerCase()]));
    this.spellings.get(full).add(shown.toLowerCase());
  }

  /** A test of full names. Text that no spelling holds may be a name that was cut elsewhere. */
  matcher(wanted) {
    const literal = (text) => text.includes(wanted);
    const pieces = wanted.split(/\s*[…<>,]\s*|\.\.\./).filter(Boolean);
    const loose = (text) =>
      inOrder(pieces, text) || (text.includes("…") && inOrder(text.split("…"), wanted));
    const isShown = [...this.spellings.values()].some((texts) => [...texts].some(literal));
    const test = isShown || !pieces.length ? literal : loose;
    return (full) => [...(this.spellings.get(full) ?? [full.toLowerCase()])].some(test);
  }
}

function inOrder(pieces, text) {
  let at = 0;
  return pieces.every((piece) => (at = text.indexOf(piece, at)) >= 0 && (at += piece.length) >= 0);
}

const names = new Names();
