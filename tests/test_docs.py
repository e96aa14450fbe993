"""The docs' examples run and print what they show. UPDATE_DOCS=1 rewrites what they show."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from profkit.analysis.views import VIEWS
from support import ROOT, SAMPLES, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
NEEDS_EXTRAS = re.compile(r"pandas|polars|duckdb|\.parquet")


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def examples(language):
    """For each page its blocks, and apart from those the ones that need more than profkit."""
    for page in PAGES:
        blocks = re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.M)
        if plain := [block for block in blocks if not NEEDS_EXTRAS.search(block)]:
            yield pytest.param(page, plain, id=name_of(page))
        if plain != blocks:
            yield pytest.param(page, blocks, id=f"{name_of(page)}+", marks=pytest.mark.frameworks)


@pytest.fixture
def execute(tmp_path):
    shutil.copytree(SAMPLES, tmp_path / SAMPLES.name)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    settings = {"cwd": tmp_path, "env": os.environ | {"PATH": path, "COLUMNS": "80"}}
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return lambda *command: subprocess.run(command, encoding="utf-8", **settings, **streams)


def matches(shown, printed):
    """A line of `...` stands for any lines."""
    lines = ("(?s:.*?)" if s == "..." else re.escape(s) + "\n" for s in shown.splitlines())
    return re.fullmatch("".join(lines), printed)


@pytest.mark.parametrize(("page", "blocks"), list(examples("console")))
def test_commands_print_what_is_shown(page, blocks, execute):
    for example in (found for block in blocks for found in COMMAND.finditer(block)):
        command, shown = example.groups()
        printed = execute("bash", "-c", command).stdout
        assert "Traceback" not in printed, printed
        if os.environ.get("UPDATE_DOCS") and "...\n" not in shown:
            text = re.escape(example[0]) + r"(?=\$ |```)"
            parts = re.split(text, page.read_text())
            page.write_text(f"$ {command}\n{printed}".join(parts))
        elif not matches(shown, printed):
            assert printed == shown, command


@pytest.mark.parametrize(("page", "blocks"), list(examples("python")))
def test_python_examples_run(page, blocks, execute):
    done = execute(sys.executable, "-c", "\n".join(blocks))
    assert done.returncode == 0, done.stdout


@pytest.mark.frameworks
def test_the_walkthrough_finds_and_fixes_the_loop(tmp_path, execute):
    """Its times differ from run to run, so only its conclusions are checked."""
    text = (ROOT / "docs/walkthrough.md").read_text()
    slow, fix = re.findall(r"^```py\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    fixed = re.sub(r"def normalize.*\n.*\n", fix, slow)
    commands = re.findall(r"^\$ (profkit .*)", text, re.MULTILINE)
    printed = ""
    for command in commands:
        (tmp_path / "train.py").write_text(fixed if "fixed.pb" in command else slow)
        done = execute("bash", "-c", command)
        assert done.returncode == 0, done.stdout
        printed += done.stdout
    assert "\nsmall_operators " in printed
    # On a busy machine the fixed run can be the slower one, and then no saving is proven.
    assert "\nFaster: " in printed or "\nNo proven change." in printed
    assert "train.py:15" in printed


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


@pytest.mark.parametrize("view", VIEWS)
def test_every_column_is_defined(view):
    text = (ROOT / "docs/definitions.md").read_text()
    header = run("summarize", SAMPLES / "run.pb", "--view", view, "--format=csv").out.split("\n")[0]
    defined = set(re.findall(r"`(\w+)`", text))
    stems = {key: re.sub(r"^(cpu|gpu|device)_", "", key) for key in [view, *header.split(",")]}
    assert [key for key, stem in stems.items() if not {key, stem} & defined] == []
