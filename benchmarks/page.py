"""How large pages are, how long they take to open beside their library alone, and to zoom.

profkit summarize big.json --format html -o big.html
python benchmarks/page.py big.html
"""

import argparse
import shutil
import statistics
import tempfile
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

# The time from the start of navigation to the first frame in which every chart is drawn.
WATCH = """
window.opened = new Promise((resolve) => {
  const isBusy = () =>
    document.readyState !== "complete" || document.querySelector("figure[aria-busy=true]");
  const look = () => (isBusy() ? requestAnimationFrame(look) : resolve(performance.now()));
  look();
});
"""
# The longest that the timeline takes to paint a frame, over eight doublings of the zoom and back.
ZOOM = """async () => {
  const tracks = document.querySelector(".tracks"), times = [0];
  const frame = () => new Promise((done) => requestAnimationFrame(() => done(performance.now())));
  for (const key of tracks ? "++++++++--------" : "") {
    const before = frame();
    tracks.dispatchEvent(new KeyboardEvent("keydown", { key }));
    times.push((await Promise.all([frame(), before])).reduce((end, start) => end - start));
  }
  return Math.max(...times);
}"""


def measured(browser: Browser, path: Path) -> tuple[float, float]:
    """The seconds to open the page, and the milliseconds of its slowest frame."""
    with browser.new_context() as context:
        page = context.new_page()
        page.add_init_script(WATCH)
        page.goto(path.resolve().as_uri())
        return page.evaluate("window.opened") / 1000, page.evaluate(ZOOM)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="+", type=Path)
    parser.add_argument("--runs", type=int, default=5)
    given = parser.parse_args()
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as folder:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        library = Path(folder, "library alone")
        text = given.pages[0].read_text("utf-8")
        library.write_text("<!doctype html>" + text.partition("</footer>")[2], "utf-8")
        base = None
        for path in (library.rename(library.with_suffix(".html")), *given.pages):
            runs = [measured(browser, path) for _ in range(given.runs)]
            time, frame = map(statistics.median, zip(*runs, strict=True))
            base, size = base or time, path.stat().st_size / 1e6
            print(f"{path.stem:<24}{size:5.2f} MB{time:6.2f} s{time / base:6.1f}×{frame:5.0f} ms")


if __name__ == "__main__":
    main()
