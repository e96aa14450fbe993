"""What holds for every command."""

import os
import pty
import subprocess
import sys

import click
import pytest

from profkit import __version__
from profkit.cli import COMMANDS, profkit
from support import SAMPLES, run, run_process

SAMPLE = SAMPLES / "run.pb"


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example_and_explains_each_option(name):
    out = run(name, "--help").out
    assert f"  profkit {name} " in out.partition("Example")[2]
    assert max(map(len, out.splitlines())) <= 80
    options = [p for p in profkit.get_command(None, name).params if isinstance(p, click.Option)]
    assert all(option.help for option in options)


def test_version():
    assert __version__ in run_process("--version").out


@pytest.mark.parametrize("name", ["", *COMMANDS])
def test_help_imports_no_heavy_library(name):
    command = [sys.executable, "-X", "importtime", "-m", "profkit", *name.split(), "--help"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in log.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "rich", "msgspec"}


def test_shell_completion():
    def completed(words):
        settings = {"_PROFKIT_COMPLETE": "bash_complete", "COMP_WORDS": words}
        settings["COMP_CWORD"] = str(len(words.split()) - 1)
        return run_process(env=os.environ | settings).out.split()

    assert completed("profkit sum") == ["plain,summarize"]
    assert completed("profkit summarize --view ker") == ["plain,kernels"]
    assert completed("profkit summarize sam") == ["file,sam"]


@pytest.mark.parametrize(
    "words",
    [
        "summarize --view=events --format=json",
        "summarize --view=events --format=json -o /dev/stdout",
        "convert /dev/stdout --to=json",
    ],
)
def test_a_closed_pipe_is_quiet(words):
    name, *options = words.split()
    command = [sys.executable, "-m", "profkit", name, SAMPLES / "mem_spike.json.gz", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        child.stdout.read(10)
        child.stdout.close()
        assert (child.stderr.read(), child.wait()) == (b"", 0)


def test_a_closed_pipe_does_not_hide_a_failed_gate():
    reading, writing = os.pipe()
    os.close(reading)
    sides = [SAMPLES / f"step_{when}.json.gz" for when in ("before", "after")]
    for limit, status in ("3%", 1), ("50%", 0):
        arguments = ("diff", *sides, f"--fail-above={limit}", "-o", f"/dev/fd/{writing}")
        run_process(*arguments, status=status, pass_fds=[writing])
    os.close(writing)


def test_dev_stdout_adds_to_a_file_that_the_shell_appends_to(tmp_path):
    (log := tmp_path / "log").write_text("earlier\n")
    with log.open("a") as file:
        command = [sys.executable, "-m", "profkit", "summarize", SAMPLE, "-o", "/dev/stdout"]
        subprocess.run(command, stdout=file, check=True)
    assert log.read_text().startswith("earlier\nPaddle trace")


def test_a_closed_stdout_is_one_line():
    done = run_process("summarize", SAMPLE, status=2, preexec_fn=lambda: os.close(1))
    assert done.err == "profkit: error: standard output: cannot write: Bad file descriptor\n"


def on_a_terminal(*args, **settings):
    ours, theirs = pty.openpty()
    environment = {k: v for k, v in os.environ.items() if k != "NO_COLOR"} | {"TERM": "xterm"}
    command = [sys.executable, "-m", "profkit", *args]
    subprocess.run(command, stdout=theirs, stderr=theirs, env=environment | settings, timeout=60)
    text = os.read(ours, 2**16).decode()
    os.close(ours)
    os.close(theirs)
    return text


def test_a_terminal_gets_colour_unless_told_not_to_and_no_binary():
    arguments = ("summarize", SAMPLE, "--view=peaks")
    assert "\x1b[1m" in on_a_terminal(*arguments)
    assert "\x1b" not in on_a_terminal(*arguments, NO_COLOR="1")
    assert "217 us" in on_a_terminal(*arguments, PYTHONIOENCODING="ascii")
    assert "add -o" in on_a_terminal(*arguments, "--format=html")
    assert "is binary" in on_a_terminal("convert", SAMPLE, "-", "--to=pb")


def test_output_to_a_file(tmp_path):
    assert not run("summarize", SAMPLE, "-o", tmp_path / "report.txt").out
    assert (tmp_path / "report.txt").read_text() == run("summarize", SAMPLE).out


@pytest.mark.parametrize("option", ["--steps=x", "--steps=3:1", "--window=5", "--window=1:2"])
def test_bad_usage_is_status_2(option):
    assert option.partition("=")[0] in run("summarize", SAMPLE, option, status=2).err


@pytest.mark.parametrize("command", [("summarize",), ("explain",), ("cost",), ("diff", SAMPLE)])
def test_a_closed_stdin_matters_only_when_it_is_read(command):
    closed = {"preexec_fn": lambda: os.close(0)}
    assert run_process(*command, SAMPLE, **closed).out
    done = run_process(*command, "-", status=2, **closed)
    assert done.err == "profkit: error: standard input: Bad file descriptor\n"


def _into_a_closed_pipe():
    reading, writing = os.pipe()
    os.dup2(writing, 2)
    os.close(reading)


@pytest.mark.parametrize("harm", [lambda: os.close(2), _into_a_closed_pipe])
def test_a_closed_stderr_changes_neither_result_nor_status(harm, tmp_path):
    (cut := tmp_path / "cut.gz").write_bytes((SAMPLES / "mem_spike.json.gz").read_bytes()[:9000])
    assert run_process("summarize", cut, preexec_fn=harm).out == run_process("summarize", cut).out
    for wrong in ("absent.pb", "--no-such-option"):
        assert not run_process("summarize", wrong, status=2, preexec_fn=harm).out


def test_help_into_a_closed_stdout_is_one_line():
    assert run_process("--help", status=2, preexec_fn=lambda: os.close(1)).err.count("\n") == 1


def test_a_rank_whose_reader_dies_is_named_where_there_is_no_sigkill():
    program = (
        "import os, signal; del signal.SIGKILL, signal.SIGHUP, signal.SIGQUIT\n"
        "from profkit.cli.output import clean_termination\n"
        "from profkit.formats import processes\n"
        "with clean_termination(): print(*processes.each(lambda path: os._exit(3), ['a']))"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "the process that read it died" in done.stdout, done.stderr
