"""The page in headless Chromium, used as a person would use it."""

import shutil
from contextlib import ExitStack

import pytest

from support import SAMPLES, alloc, kernel, launch, op, run, span, step, write_trace

pytestmark = pytest.mark.browser

# Notes every text that a chart draws.
SPY = """
window.drawn = [];
for (const context of [CanvasRenderingContext2D, OffscreenCanvasRenderingContext2D]) {
  const { fillText } = context.prototype;
  context.prototype.fillText = function (...args) {
    drawn.push(args[0]);
    fillText.apply(this, args);
  };
}
"""
HOSTILE = [
    "</script><script>window.hit=1</script>",
    "<!--<script>",
    "<img src=x onerror=window.hit=1>",
    '" onmouseover="window.hit=1',
    r"$$\frac{a}{b}$$",
    "@name %{x} ${x} &amp;",
    "\ud800 alone",
]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "Chromium is not on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium, args=["--disable-gpu", "--disable-quic"]
        )


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a command's page. An error or a request in it fails the test."""
    faults, path = [], tmp_path / "page.html"

    def open_page(*args, status=0, **options):
        run(*args, "--format=html", "-o", path, status=status)
        page = pages.enter_context(browser.new_context(**options)).new_page()
        page.set_default_timeout(120_000)
        page.on("pageerror", faults.append)
        page.on("console", lambda said: said.type in ("error", "warning") and faults.append(said))
        page.on("request", lambda asked: asked.url != path.as_uri() and faults.append(asked))
        page.add_init_script(SPY)
        page.goto(path.as_uri())
        settle(page)
        return page

    with ExitStack() as pages:
        yield open_page
    assert not faults


@pytest.fixture
def small(tmp_path):
    events = [step(1, 100, 10_000), span("outer", 200, 8000), op("mm", 300, 2000)]
    events += [op("add", 3000, 900), op("inner", 3100, 90), op("relu", 9000, 11)]
    events += [op(f"tiny{n}", 9100 + 20 * n, n) for n in range(1, 11)]
    events += [launch(1, 400), kernel("gemm", 1, 500, 700), alloc(350, 4096, 4096, 1)]
    return write_trace(tmp_path / "small.json", [*events, alloc(9001, -4096, 0, 1)])


def settle(page):
    page.wait_for_selector("figure[aria-busy=true]", state="detached")


def wait_until_drawn(page, text):
    while not any(text in drawn for drawn in page.evaluate("drawn")):
        assert page.evaluate("performance.now()") < 120_000, page.evaluate("drawn")
        page.wait_for_timeout(20)


def names(page, section):
    return page.locator(f"#{section} tbody tr:visible td:first-child").all_inner_texts()


def press(page, section, label):
    page.locator(f"#{section}").get_by_role("button", name=label).first.click()
    settle(page)


def tip(page, section):
    return page.locator(f"#{section} .tip > *").all_inner_texts()


def test_tables_sort_by_value_filter_and_unfold(opened, small):
    page = opened("summarize", small)
    assert "Showing 10 of 14 rows" in page.inner_text("#operators")
    press(page, "operators", "CPU total")  # as text, 900 µs and 90.0 µs would come before 2.00 ms
    assert names(page, "operators")[:5] == ["mm", "add", "inner", "relu", "tiny10"]
    press(page, "operators", "CPU total")
    assert names(page, "operators")[:2] == ["tiny1", "tiny2"]
    assert names(page, "operators")[-1] == "(no operator)"
    press(page, "operators", "Show all")
    assert names(page, "operators")[13] == "mm"
    page.fill("#operators input", "TINY1")
    assert names(page, "operators") == ["tiny1", "tiny10"]

    hidden = page.locator("#operators th", has_text="CPU p99")
    assert not hidden.is_visible()
    press(page, "operators", "All columns")
    assert hidden.is_visible()


def test_a_tree_stays_a_tree(opened, small):
    page = opened("summarize", small, "--view=tree")
    press(page, "tree", "Name")
    assert names(page, "tree")[:6] == ["ProfilerStep", "outer", "add", "inner", "mm", "relu"]
    page.fill("#tree input", "inner")
    assert names(page, "tree") == ["ProfilerStep", "outer", "add", "inner"]


def test_the_flame_graph_zooms_by_mouse_and_by_keyboard(opened, small):
    page = opened("summarize", small)
    canvas = page.locator("#flame .canvas")
    width = canvas.bounding_box()["width"]

    def title_at(share, row):
        canvas.hover(position={"x": width * share, "y": 22 * row + 11})
        return tip(page, "flame")[:1]

    assert (title_at(0.1, 4), title_at(0.25, 4), title_at(0.7, 4)) == (["mm"], ["add"], [])
    canvas.click(position={"x": width * 0.25, "y": 22 * 4 + 11})
    wait_until_drawn(page, "inner   90.0 µs")
    assert title_at(0.7, 4) == ["add"]
    for key in ("ArrowLeft", "Escape"):
        page.keyboard.press(key)
    assert tip(page, "flame") == ["mm", "CPU total", "2.00 ms", "Of all %", "20.0", "Calls", "1"]
    assert title_at(0.25, 4) == ["add"]

    page.fill("#flame input", "ADD")
    wait_until_drawn(page, "9.0% highlighted")
    press(page, "flame", "Device time")
    wait_until_drawn(page, "gemm   700 µs")


def test_the_memory_curve_names_its_peak(opened, small):
    page = opened("summarize", small)
    wait_until_drawn(page, "Peak 4.00 KiB")
    page.press("#memory_curve .canvas", "ArrowRight")
    assert tip(page, "memory_curve")[:3] == ["mm", "Allocated", "4.00 KiB"]


def test_trace_text_stays_text(opened, tmp_path):
    events = [step(1, 0, 800)]
    for n, name in enumerate(HOSTILE):
        events += [span(name, 100 * n + 1, 90), op(name, 100 * n + 2, 80 - n)]
        events += [alloc(100 * n + 3, 8, 8 * n + 8, n), launch(n + 1, 100 * n + 4)]
        events += [kernel(name, n + 1, 100 * n + 5, 80 - n)]
    path = write_trace(tmp_path / "<img src=x onerror=window.hit=1>.json", events)
    page = opened("summarize", path, viewport={"width": 1400, "height": 800})
    assert names(page, "kernels")[:6] == HOSTILE[:6]
    assert page.inner_text("h1") == path.name

    page.focus("#flame .canvas")
    for _ in range(3):
        page.keyboard.press("ArrowDown")
    for name in HOSTILE[:6]:
        page.keyboard.press("Enter")
        assert tip(page, "flame")[0] == name
        wait_until_drawn(page, name)
        page.keyboard.press("ArrowRight")
    assert page.evaluate("window.hit") is None
    assert not page.locator("img, [onmouseover]").count()


def test_bars_and_columns_draw_and_tell_their_values(opened):
    slow, fixed = (SAMPLES / f"input_pipeline_{name}.json.gz" for name in ("slow", "fixed"))
    page = opened("diff", slow, fixed)
    page.press("#changes .canvas", "ArrowDown")
    assert tip(page, "changes")[1] == "Delta"
    wait_until_drawn(page, tip(page, "changes")[2])

    page = opened("cost", slow)
    page.press("#ops .canvas", "Home")
    assert tip(page, "ops")[:3] == ["Index 0", "Name", page.inner_text("#ops td.t")]


def test_the_policy_refuses_other_scripts_and_all_requests(opened, small):
    policy = opened("summarize", small).get_attribute("meta[http-equiv]", "content")
    rules = dict(rule.split(" ", 1) for rule in policy.split("; "))
    assert rules["default-src"] == "'none'"
    assert all(source.startswith("'sha256-") for source in rules["script-src"].split())


def test_dark_follows_the_system_and_a_phone_needs_no_sideways_scroll(opened):
    phone = {"width": 375, "height": 700}
    page = opened("summarize", SAMPLES / "cnn_p331.pb", color_scheme="dark", viewport=phone)

    def brightness():
        color = page.evaluate("getComputedStyle(document.documentElement).backgroundColor")
        return max(map(int, color[4:-1].split(",")))

    assert brightness() < 60
    page.click("nav button")
    settle(page)
    assert brightness() > 200
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_tables_show_without_scripts(opened, small):
    page = opened("summarize", small, java_script_enabled=False)
    assert {"mm", "tiny1"} <= set(names(page, "operators"))
    assert page.get_by_text("The chart needs JavaScript.").first.is_visible()
