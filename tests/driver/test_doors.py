"""The command line and the library give the same reports, verdicts and files."""

import json
import shlex
import shutil

import pytest
from loops import MODEL, Alloc, Op, changed, folder
from simulated_ranks import Simulation, data_parallel

import profkit
from profkit import Verdict
from profkit.cli import profkit as commands
from profkit.library import arguments
from profkit.render import FORMATS
from support import SAMPLES, run

BEFORE, AFTER = SAMPLES / "step_before.json.gz", SAMPLES / "step_after.json.gz"
LATE = SAMPLES / "late_rank"


@pytest.fixture(autouse=True)
def _alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")


def printed(command, paths, flags, status=0):
    return run(command, *paths, *shlex.split(flags), status=status).out


QUESTIONS = [
    ("summarize", [AFTER], "", {}),
    (
        "summarize",
        [AFTER],
        "--view operators --group-by shape --sort calls --reverse --filter aten --top 3",
        dict(view="operators", group_by="shape", sort="calls", reverse=True, filter="aten", top=3),
    ),
    ("summarize", [AFTER], "--steps 5:8 --unit us", dict(steps=(5, 8), unit="us")),
    ("summarize", [AFTER], "--window 1ms:90ms", dict(window_ns=(10**6, 90 * 10**6))),
    ("summarize", [LATE], "", {}),
    ("summarize", [LATE], "--view operators --top 4", dict(view="operators", top=4)),
    ("explain", [AFTER], "--top 2", dict(top=2)),
    ("explain", [LATE], "--view breakdown", dict(view=["breakdown"])),
    ("diff", [BEFORE, AFTER], "--filter sort", dict(filter="sort")),
    ("diff", [BEFORE, AFTER], "--fail-above 50%", dict(fail_above="50%")),
    ("diff", [LATE, LATE], "--budget step=9s", dict(budgets={"step": "9s"})),
]


@pytest.mark.parametrize("turn", [0, 2])
@pytest.mark.parametrize("number", range(len(QUESTIONS)))
def test_a_report_is_the_same_text(number, turn):
    command, paths, flags, options = QUESTIONS[number]
    format = list(FORMATS)[(number + turn) % len(FORMATS)]
    wanted = printed(command, paths, f"{flags} --format {format}")
    assert getattr(profkit, command)(*paths, format=format, **options).text() == wanted


@pytest.mark.parametrize(("command", "paths", "flags", "options"), QUESTIONS)
def test_what_was_loaded_stands_for_its_path(command, paths, flags, options):
    report = getattr(profkit, command)(*map(profkit.load, paths), **options)
    wanted = json.loads(printed(command, paths, f"{flags} --format json"))
    assert {name: list(report[name]) for name in report} == wanted["tables"]
    assert report.verdict == wanted.get("verdict")


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("path", [AFTER, LATE])
def test_costs_are_the_same(path, format):
    wanted = printed("cost", [path], f"--top 3 --format {format}")
    for traces in path, profkit.load(path):
        assert profkit.cost(traces).report(top=3, format=format).text() == wanted


@pytest.mark.parametrize(("path", "name"), [(AFTER, "a.pb"), (AFTER, "a.json"), (LATE, "a.json")])
def test_converted_files_are_the_same(path, name, tmp_path):
    first = profkit.summarize(path, "steps").steps[0]["step"]
    run("convert", path, f"command-{name}", "--steps", first)
    profkit.convert(path, f"path-{name}", steps=(first, first))
    profkit.load(path, steps=(first, first)).save(f"loaded-{name}")
    assert len({file.read_bytes() for file in tmp_path.glob(f"*-{name}")}) == 1


SORTING = (*MODEL, Op("aten::sort", 2000))
VERDICTS = [
    (MODEL, "", {}, Verdict.UNCHANGED),
    (SORTING, "", {}, Verdict.SLOWER),
    (MODEL[:-2], "", {}, Verdict.FASTER),
    (SORTING, "--fail-above 3%", dict(fail_above="3%"), Verdict.FAIL),
    (SORTING, "--fail-above 3ms", dict(fail_above="3ms"), Verdict.PASS),
    (changed(MODEL, "aten::mm", time=8000), "--fail-above 3%", dict(fail_above="3%"), Verdict.FAIL),
    ((*MODEL, Alloc(9000)), "--fail-above-memory 5%", dict(fail_above_memory="5%"), Verdict.FAIL),
    (SORTING, "--budget calls:aten::sort=0", dict(budgets={"calls:aten::sort": 0}), Verdict.FAIL),
    (SORTING, "--budget step=20ms", dict(budgets=["step=20ms"]), Verdict.PASS),
]


@pytest.mark.parametrize(("model", "flags", "gates", "verdict"), VERDICTS)
def test_verdicts_are_the_same_however_the_runs_are_given(model, flags, gates, verdict, tmp_path):
    base = folder(tmp_path / "base", (*MODEL, Alloc(1000)), 3, noise=0.01)
    new = folder(tmp_path / "new", (*model, Alloc(1000)), 3, seed=3, noise=0.01)
    wanted = printed("diff", [base, new], f"{flags} --format json", verdict.status)
    profkit.save_baseline(base, "baseline.json")
    assert (tmp_path / "baseline.json").read_text() == printed("diff", [base], "--save -")
    files = sorted(base.iterdir())
    for side in base, files, "baseline.json", [profkit.load(files[0]), *files[1:]]:
        report = profkit.diff(side, map(profkit.load, sorted(new.iterdir())), **gates)
        assert (report.verdict, report.passed) == (verdict, verdict is not Verdict.FAIL)
        assert report.text() == wanted


def test_a_job_without_a_rank_passes_no_gate(tmp_path):
    base, ranks = tmp_path / "base", tmp_path / "ranks"
    for path in base, ranks:
        Simulation(3, data_parallel(3)).write(path)
    (ranks / "rank1.json").write_text("")
    wanted = printed("diff", [base, ranks], "--fail-above 3% --format json", status=2)
    with pytest.warns(UserWarning, match="left out rank1"):
        job = profkit.load(ranks)
    for side in ranks, job:
        report = profkit.diff(base, side, fail_above="3%")
        assert (report.verdict, report.passed, report.text()) == ("undecided", False, wanted)


def test_the_library_reads_gates_from_a_file_only_when_asked(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.profkit]\nfail-above = "3%"\n')
    verdicts = [
        profkit.diff(BEFORE, AFTER, **options).verdict
        for options in (
            {},
            dict(config=True),
            dict(config=tmp_path / "pyproject.toml"),
            dict(config=True, fail_above="50%"),
        )
    ]
    assert verdicts == ["slower", "fail", "fail", "pass"]


@pytest.mark.parametrize(
    ("command", "keywords"),
    [
        ("summarize", arguments.Summary),
        ("explain", arguments.Explanation),
        ("diff", arguments.Comparison),
    ],
)
def test_every_option_of_a_command_is_a_keyword(command, keywords):
    renamed = {"window": "window_ns", "budget": "budgets", "no_config": "config"}
    elsewhere = {"view", "what_if", "save"}  # These are arguments, or a function of their own.
    flags = [p.opts[-1] for p in commands.get_command(None, command).params if p.opts[0][0] == "-"]
    names = {flag[2:].replace("-", "_") for flag in flags} - elsewhere
    assert {renamed.get(name, name) for name in names} == set(keywords.__annotations__) - elsewhere


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (TypeError, "fail_abov'", lambda: profkit.diff(BEFORE, AFTER, fail_abov="3%")),
        (TypeError, "not a int", lambda: profkit.summarize(3)),
        (TypeError, "not a Job", lambda: profkit.summarize([profkit.load(LATE)])),
        (profkit.ProfkitError, "a unit", lambda: profkit.diff(BEFORE, AFTER, fail_above=3)),
        (profkit.ProfkitError, "two sides", lambda: profkit.diff(AFTER, fail_above="3%")),
        (profkit.ProfkitError, "not a budget", lambda: profkit.diff(AFTER, budgets={"stop": "1s"})),
        (profkit.ProfkitError, "is empty", lambda: profkit.diff([], AFTER)),
        (profkit.ProfkitError, "no view", lambda: profkit.explain(AFTER, view="kernels")),
        (profkit.ProfkitError, "no format", lambda: profkit.explain(AFTER, format="pdf")),
        (profkit.ProfkitError, "top must", lambda: profkit.summarize(AFTER, top=-1)),
    ],
)
def test_the_library_refuses_what_the_command_line_would(error, message, call):
    with pytest.raises(error, match=message):
        call()


def test_the_library_guards_files_as_the_command_line_does(tmp_path):
    trace = shutil.copy(AFTER, tmp_path / "run.json.gz")
    with pytest.raises(profkit.ProfkitError, match="never overwritten"):
        profkit.summarize(trace, output=trace, force=True)
    with pytest.raises(profkit.ProfkitError, match="force=True replaces"):
        profkit.summarize(BEFORE, output=trace)
    profkit.explain(trace, format="markdown", output="report.md")
    assert (tmp_path / "report.md").read_text() == printed("explain", [trace], "--format markdown")


def test_strict_stops_at_a_warning_also_of_a_trace_that_was_loaded(tmp_path):
    (cut := tmp_path / "cut.gz").write_bytes(AFTER.read_bytes()[:-900])
    for traces in cut, profkit.load(cut):
        with pytest.raises(profkit.ProfkitError, match="strict=True allows no warning"):
            profkit.summarize(traces, strict=True)
