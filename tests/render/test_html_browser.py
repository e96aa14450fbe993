"""The page in headless Chromium, used as a person would use it."""

import shutil
from contextlib import ExitStack

import pytest

from support import SAMPLES, alloc, kernel, launch, op, run, span, step, write_trace

pytestmark = pytest.mark.browser

# Notes every text that a chart draws.
SPY = """
window.drawn = [];
const { clearRect } = CanvasRenderingContext2D.prototype;
CanvasRenderingContext2D.prototype.clearRect = function (...args) {
  if (this.canvas.className === "axis") window.ticks = [];
  clearRect.apply(this, args);
};
for (const context of [CanvasRenderingContext2D, OffscreenCanvasRenderingContext2D]) {
  const { fillText } = context.prototype;
  context.prototype.fillText = function (...args) {
    (this.canvas.className === "axis" ? ticks : drawn).push(args[0]);
    fillText.apply(this, args);
  };
}
"""
KERNEL = (
    "void at::native::vectorized_elementwise_kernel<4, at::native::GeluCUDAKernelImpl(at::Tensor"
    "IteratorBase&, at::native::GeluType)::{lambda()#2}, std::array<char*, 2ul> >(int, float)"
)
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


@pytest.fixture
def starved(tmp_path):
    """Steps of 10 ms, of which the device waits 6 ms for the loader, and 6.5 ms in step 3."""
    events = []
    for n in range(1, 6):
        start, inputs = 10_000 * n, {"Input Dims": [[900, 900]] * 2, "Input type": ["float"] * 2}
        loader = span("enumerate(DataLoader)#next", start + 1, 6500 if n == 3 else 6000)
        events += [step(n, start, 10_000), loader, op("aten::mm", start + 6600, 200, **inputs)]
        events += [launch(n, start + 6700, 50), kernel(KERNEL, n, start + 7000, 2000)]
    events += [launch(n, 90_000 + n) for n in range(6, 12)]
    events += [kernel(f"other{n}", n, 90_000 + 2 * n, 1) for n in range(6, 12)]
    return write_trace(tmp_path / "starved.json", events)


def expect(locator):
    from playwright.sync_api import expect

    return expect(locator)


def axis(page):
    """The timeline's first and last tick in milliseconds, once it is painted anew."""
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    ticks = [tick.split() for tick in page.evaluate("ticks")]
    return tuple(float(n) / {"ms": 1, "µs": 1000}[unit] for n, unit in (ticks[0], ticks[-1]))


def details(page):
    texts = page.locator("#timeline .details :is(b, dt, dd)").all_inner_texts()
    return {"Name": texts[0], **dict(zip(texts[1::2], texts[2::2], strict=True))}


def point_in(page, lane, share):
    """The place on the screen of a share of the timeline's width, in a lane's first row."""
    page.locator(".tracks").scroll_into_view_if_needed()
    label, canvas = (page.locator(s).bounding_box() for s in (f".lane[title='{lane}']", ".tracks"))
    left, down = (0, 26) if canvas["width"] < 640 else (148, 9)
    return canvas["x"] + left + share * (canvas["width"] - left), label["y"] + down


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
    page.fill("#tree input", "")
    press(page, "tree", "Rows inside outer")
    assert names(page, "tree")[:3] == ["ProfilerStep", "outer", "relu"]
    press(page, "tree", "Rows inside outer")
    assert names(page, "tree")[:5] == ["ProfilerStep", "outer", "add", "mm", "relu"]


def test_a_long_tree_shows_the_rows_that_sort_first_and_keeps_its_headings(opened, tmp_path):
    events = [span("first", 0, 9000), span("second", 9000, 8000), span("small", 17_000, 90)]
    events += [op(f"op{n}", 100 * n + 1, 99) for n in range(170)]
    events += [op("often", 17_001 + 2 * n, 1) for n in range(30)]
    page = opened("summarize", write_trace(tmp_path / "t", events), "--view=tree")
    assert "often" not in names(page, "tree")
    press(page, "tree", "Calls")
    shown = names(page, "tree")
    assert {"first", "second", "small"} <= set(shown)
    assert shown[shown.index("small") + 1] == "often"

    press(page, "tree", "Show all")
    page.locator("#tree tbody tr").nth(120).scroll_into_view_if_needed()
    assert page.locator("#tree th").first.bounding_box()["y"] == 44  # just under the links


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


def test_the_memory_curve_names_its_peak_and_keeps_its_zoom_in_the_dark(opened, small):
    page = opened("summarize", small)
    wait_until_drawn(page, "Peak 4.00 KiB")
    page.press("#memory_curve .canvas", "ArrowRight")
    assert tip(page, "memory_curve")[:3] == ["mm", "Allocated", "4.00 KiB"]

    def time_shown():
        view = "Bokeh.index.roots.find((view) => view.el.closest('#memory_curve'))"
        return page.evaluate(f"(({{ start, end }}) => end - start)({view}.model.x_range)")

    page.keyboard.press("Escape")
    whole = time_shown()
    page.keyboard.press("+")
    page.click("nav button")
    settle(page)
    assert time_shown() == pytest.approx(whole / 2)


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
    for row, name in enumerate(HOSTILE[:6]):
        page.locator("#kernels td a").nth(row).click()
        expect(page.locator("#timeline .details b")).to_have_text(name)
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


def test_the_timeline_by_mouse(opened, starved):
    page = opened("summarize", starved)
    page.mouse.click(*point_in(page, "gpu:0 stream 7", 0.8))
    chosen = details(page)
    assert (chosen["Time"], chosen["Shapes"]) == ("2.00 ms", "[900,900] [900,900]")
    assert chosen["Launch"] == "cudaLaunchKernel, 300 µs earlier"
    assert chosen["Kind"] == "matmul"

    (left, y), (right, _) = (point_in(page, "gpu:0 idle", share) for share in (0.595, 0.805))
    for expected in ((6, 7.8), (5.6, 7.4)):  # The first drag zooms, and the second pans.
        page.mouse.move(left, y)
        page.mouse.down()
        page.mouse.move(right, y, steps=3)
        page.mouse.up()
        assert axis(page) == expected
    page.keyboard.down("Control")
    page.mouse.wheel(0, 100)
    page.keyboard.up("Control")
    page.wait_for_function("() => parseFloat(ticks[0]) < 5.6")
    zoomed = axis(page)
    page.click("nav button")
    assert axis(page) == zoomed

    page.get_by_role("link", name="Show in the timeline").first.click()
    expect(page.locator("#timeline .details b")).to_have_text("enumerate(DataLoader)#next")
    assert details(page)["Time"] == "6.50 ms"
    assert page.inner_text("#timeline [aria-pressed=true]").endswith(" 3")
    assert axis(page)[1] <= 9

    page.locator("#operators").get_by_role("link", name="aten::mm").click()
    expect(page.locator("#timeline .details b")).to_have_text("aten::mm")
    page.locator("#timeline .details").get_by_role("link", name="Roofline").click()
    expect(page.locator("#roofline tr.marked")).to_be_in_viewport()

    shown = page.inner_text("#kernels td")
    assert shown not in KERNEL
    press(page, "flame", "Device time")
    for typed in (shown, KERNEL, "vectorized_ele…<GeluCUDA"):
        page.fill("#timeline input", typed)
        assert page.inner_text("#timeline .found").startswith("1 box matches")
        page.fill("#kernels input", typed)
        assert names(page, "kernels") == [shown]
        for text, share in (("no such name", 0), (typed, 99.9)):
            page.evaluate("drawn.length = 0")
            page.fill("#flame input", text)
            wait_until_drawn(page, f" {share:.1f}% highlighted")


def test_the_timeline_and_the_roofline_by_keyboard_alone(opened, starved):
    page = opened("summarize", starved, color_scheme="dark")
    for _ in range(60):
        if not page.locator(".tracks:focus").count():
            page.keyboard.press("Tab")
    visited = []
    for key in ("ArrowDown", "ArrowDown", "ArrowDown", "ArrowRight", "ArrowDown", "l"):
        page.keyboard.press(key)
        visited.append(details(page)["Name"].partition("<")[0])
    assert visited[1:] == [
        *("Dataloader", "enumerate(DataLoader)#next", "aten::mm", "cudaLaunchKernel"),
        "vectorized_elementwise_kernel",
    ]
    page.keyboard.press("Enter")
    first, last = axis(page)
    assert 6.5 <= first < 7 < 9 <= last <= 9.5
    page.keyboard.press("a")
    assert axis(page)[0] < first
    page.keyboard.press("Escape")
    assert axis(page)[0] == 0
    for key in ("/", *"900,900", "Enter"):
        page.keyboard.press(key)
    assert details(page)["Name"] == "aten::mm"

    page.focus("#roofline .canvas")
    page.keyboard.press("ArrowRight")
    assert tip(page, "roofline")[0] == "aten::mm"
    page.keyboard.press("Enter")
    expect(page.locator("#roofline tr.marked")).to_be_focused()


def test_a_phone_pinches_and_keeps_the_name_and_the_answer_in_view(opened, starved):
    phone = {"viewport": {"width": 390, "height": 844}, "has_touch": True, "is_mobile": True}

    def in_view(section, heading):
        box = page.locator(f"#{section} th").get_by_text(heading, exact=True).bounding_box()
        return box and box["x"] + box["width"] <= 390

    page = opened("summarize", starved, **phone)
    x, y = point_in(page, "gpu:0 idle", 0.5)
    touch = page.context.new_cdp_session(page)
    for kind, apart in (("touchStart", 20), ("touchMove", 40), ("touchMove", 80), ("touchEnd", 0)):
        points = [{"x": x + side * apart, "y": y} for side in (-1, 1) if apart]
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    first, last = axis(page)
    assert 3.5 < first <= 5 <= last < 6.5
    page.touchscreen.tap(x, y)
    assert details(page)["Name"] == "Idle"
    name = page.locator("#kernels td").first
    assert name.evaluate("cell => cell.scrollWidth <= cell.clientWidth")
    page.locator("#step_times .canvas").tap()
    expect(page.locator("#step_times .tip b")).to_be_visible()
    chart, told = (page.locator(f"#step_times .{s}").bounding_box() for s in ("canvas", "tip"))
    assert told["y"] >= chart["y"] + chart["height"]

    page = opened("diff", *(SAMPLES / f"step_{s}.json.gz" for s in ("before", "after")), **phone)
    assert in_view("changes", "Delta")
    assert in_view("unproven", "Delta")
    page = opened("summarize", SAMPLES / "balanced_ranks", **phone)
    assert in_view("ranks", "Late")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
