"""No report holds a home folder, a host name or a process's environment."""

import csv
import io
import re
import sqlite3
from contextlib import closing

import pytest
from exports import field, plane, training

import profkit
from profkit.analysis.views import VIEWS
from profkit.model import privacy
from profkit.model.privacy import anonymous
from support import alloc, event, kernel, launch, op, report, run, span, step, tables, write_trace

FORMATS = ("table", "json", "csv", "markdown", "html")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/home/ada", "~"),
        ("/var/home/ada/x.py", "~/x.py"),
        ("/global/homes/a/ada/x.py", "~/x.py"),
        ("/home/CORP/ada.li/a/x.py /home/local/CORP/ada", "~/a/x.py ~"),
        ("/home/corp.example.com/ada/x.py /home/ada.li/a/x.py", "~/x.py ~/a/x.py"),
        ("/home/ADA/x.py", "~/x.py"),
        ("/home1/01234/ada/x.py", "~/x.py"),
        ("/u/ada/x.py /users/ada /lustre/users/ada/data", "~/x.py ~ ~/data"),
        ("/home/ada@corp.example/x and /home/o'neil/y", "~/x and ~/y"),
        ("'/home/ada' or '/home/józef/a'", "'~' or '~/a'"),
        ("nvcc -I/home/ada/include", "nvcc -I~/include"),
        ("../../home/ada/x.py", "../../~/x.py"),
        ("~ada/x.py", "~/x.py"),
        ("path=%2Fhome%2Fada%2Fx", "path=~%2Fx"),
        ("/Volumes/Data/Users/ada/x.py", "~/x.py"),
        ("/mnt/c/Users/Ada Lovelace/x.py", "~/x.py"),
        (r"C:\Users\Ada King de Lovelace\x.py", r"~\x.py"),
        (r"'c:\\users\\ada\\x.py'", r"'~\\x.py'"),
        (r"\\?\C:\Users\ada\x.py", r"~\x.py"),
        (r"\\files7\share\x.bin", r"\\HOST\share\x.bin"),
        ("/tmp/torchinductor_ada/ab/c.py", "/tmp/torchinductor_USER/ab/c.py"),
        ("tcp://ada:secret@node7:29500 via 10.1.2.3:8470", "tcp://HOST via HOST:8470"),
        ("GET /api/users/7/orders", None),
        ("/model/users/embedding/Gather", None),
        ("shop/users/views/list.py(3): get", None),
        ("cuDNN 8.9.2.26 /job:localhost/replica:0 train.py:12 ~Tensor", None),
    ],
)
def test_homes_and_hosts_are_taken_out_and_nothing_else(text, expected):
    assert anonymous(text) == anonymous(expected or text) == (expected or text)


@pytest.mark.parametrize(("name", "expected"), [("gpu-7.lab", "train on HOST"), ("train", None)])
def test_this_machine_is_not_named(name, expected, monkeypatch):
    monkeypatch.setattr("platform.node", lambda: name)
    monkeypatch.setenv("HOME", "/people/ada")
    for cached in ("_rules", "_anonymous"):
        monkeypatch.setattr(privacy, cached, getattr(privacy, cached).__wrapped__)
    assert anonymous("train on gpu-7") == (expected or "train on gpu-7")
    assert anonymous("/people/ada/x /people/adam/x") == "~/x /people/adam/x"


def private_trace(path, slow=1, **header):
    name = {"name": "ada-box main"}
    events = [{"ph": "M", "name": "thread_name", "pid": 1, "tid": 1, "args": name}]
    for n in range(12):
        at = 1000 * n
        events += [
            step(n, at, 900),
            event("python_function", "/home/ada/train.py(7): main", at + 1, 800),
            span(r"load C:\Users\ada\x.bin to ada-box", at + 2, 200 * slow),
            op("custom /Users/ada/op.so", at + 500, 50, **{"Call stack": "/home/ada/m.py(1): f"}),
            launch(n, at + 501),
            kernel("/home/ada/k.cu", n, at + 510, 20),
            alloc(at + 502, 2**24, 2**24 * (n + 1), n),
            {"ph": "C", "name": "/home/ada disk", "pid": 1, "ts": at, "args": {"used": n}},
        ]
    events += [span("/home/ada/a", 20_000, 10), span("/home/ada/b on ada-box", 20_005, 10)]
    return write_trace(path, events, host_name="ada-box", traceName="/home/ada/t.json", **header)


@pytest.mark.parametrize("form", FORMATS)
def test_no_command_names_a_home_or_a_host(form, tmp_path):
    (job := tmp_path / "job").mkdir()
    for rank in range(2):
        name = f"ada-box_{rank}.1700000000.pt.trace.json"
        trace = private_trace(job / name, distributedInfo={"rank": rank, "world_size": 3})
    (job / "ada-box_2.1700000000.pt.trace.json").write_text("{")
    slow = private_trace(tmp_path / "slow.json", slow=2)
    commands = [("summarize", trace, f"--view={view}") for view in VIEWS]
    commands += [
        ("summarize", trace, "--view=operators", f"--group-by={key}") for key in ("stack", "thread")
    ]
    commands += [(name, path) for name in ("summarize", "explain") for path in (trace, job)]
    commands += [("cost", trace), ("cost", trace, "--view=runs"), ("diff", trace, slow)]
    for command in commands:
        done = run(*command, "--format", form)
        shown = done.out.partition("<footer")[0].rpartition("</style>")[2]
        assert not re.search("(?<![a-z])ada", shown), command
        assert not re.search("(?<![a-z])ada", done.err.replace(str(trace), "")), command
    assert "ada" not in run("diff", trace, "--save", "-").out


def test_names_that_differ_in_their_homes_alone_stay_apart(tmp_path):
    names = ["/home/ada/x", "/home/bob/x", "~/x", "/home/ada/y"]
    path = write_trace(tmp_path / "t.json", [span(n, 10 * i, i + 1) for i, n in enumerate(names)])
    wanted = {"~/x": 3000, "~/x (2)": 1000, "~/x (3)": 2000, "~/y": 4000}
    assert {r["name"]: r["cpu_total_ns"] for r in tables(path, "ranges")["ranges"]} == wanted
    rows = csv.DictReader(io.StringIO(run("summarize", path, "--view=ranges", "--format=csv").out))
    assert {row["name"]: int(row["cpu_total_ns"]) for row in rows} == wanted


def test_a_host_that_is_a_plain_word_leaves_the_programs_names_alone(tmp_path):
    events = [span("train", 0, 9), span("train_step", 1, 7), op("my::train", 2, 3)]
    found = tables(write_trace(tmp_path / "t.json", events, host_name="train"), "tree")["tree"]
    assert [row["name"] for row in found] == ["train", "train_step", "my::train"]


def test_the_library_prints_no_home_but_keeps_the_names(tmp_path):
    trace = profkit.load(write_trace(tmp_path / "t.json", [span("/home/ada/x", 0, 5)]))
    assert trace.ranges["name"] == ["/home/ada/x"]
    for text in (repr(trace.ranges), trace.ranges._repr_html_()):
        assert ("~/x" in text, "ada" in text) == (True, False)


def test_an_xplane_files_host_is_not_named(tmp_path):
    host = plane("/host:CPU", [("grpc to gpu7.lab", [("fetch from gpu7", 0, 5, {})])])
    (path := tmp_path / "t.pb").write_bytes(
        host + field(2, "no CUPTI on gpu7") + field(4, "gpu7.lab:6003")
    )
    found = str(report("summarize", path, "--view=events"))
    assert ("fetch from HOST" in found, "gpu7" in found) == (True, False)


def test_no_command_exports_the_environment_in_an_nsight_export(tmp_path):
    path, secret = training().save(tmp_path / "run.sqlite"), "HF_TOKEN=hunter2"
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(f"""
            UPDATE TARGET_INFO_SYSTEM_ENV SET value = value || ';{secret}';
            INSERT INTO StringIds VALUES (99999, '{secret}');
            CREATE TABLE IF NOT EXISTS META_DATA_CAPTURE (name, value);
            INSERT INTO META_DATA_CAPTURE VALUES ('PROCESS_0:ENVIRONMENT_VARIABLE', '{secret}');
            CREATE TABLE IF NOT EXISTS DIAGNOSTIC_EVENT (severity, text);
            INSERT INTO DIAGNOSTIC_EVENT (severity, text) VALUES (3, 'Cannot run {secret} python');
        """)
    run("convert", path, tmp_path / "t.pb")
    done = [run("convert", tmp_path / "t.pb", "-", "--to=json"), run("diff", path, "--save=-")]
    done += [run("convert", path, "-", f"--to={form}") for form in ("json", "folded")]
    done += [run("summarize", path, "--format=json", *(f"--view={view}" for view in VIEWS))]
    done += [run(name, path, "--format=json") for name in ("explain", "cost")]
    assert all("Cannot run HF_TOKEN=" in one.err for one in done)
    assert not any("hunter2" in one.out + one.err or "/home/me" in one.out for one in done)
    assert b"hunter2" not in (tmp_path / "t.pb").read_bytes()
