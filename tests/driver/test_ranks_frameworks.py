"""Real gloo jobs and a real Dask cluster, all on loopback."""

import os
import signal
import socket
import subprocess
import sys
from functools import partial

import pytest
from simulated_ranks import Simulation, data_parallel

import profkit
from profkit.formats import cluster
from profkit.formats.folders import Failure
from support import refusal, report, run, run_process

GLOO_JOB = """
import sys, time
import torch, torch.distributed as dist, torch.multiprocessing as mp
from torch.profiler import profile

def main(rank, folder):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(256, 256))
    for name, pause in ("balanced", 0), ("late", 0.15):
        plan = torch.profiler.schedule(wait=0, warmup=2, active=7)
        save = lambda p: p.export_chrome_trace(f"{folder}/{name}/{rank}.json")
        with profile(record_shapes=True, schedule=plan, on_trace_ready=save) as profiler:
            for _ in range(9):
                time.sleep(0.03)
                loss = model(torch.ones(64, 256)).sum()
                if rank and pause:
                    time.sleep(pause)
                loss.backward()
                profiler.step()
    dist.destroy_process_group()

mp.start_processes(main, (sys.argv[1],), 2, start_method="fork")
"""


@pytest.mark.frameworks
def test_real_gloo_jobs(tmp_path):
    for name in ("balanced", "late"):
        (tmp_path / name).mkdir()
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run(
        [sys.executable, "-c", GLOO_JOB, tmp_path], check=True, env=environment, timeout=300
    )
    balanced, late = (report("summarize", tmp_path / name) for name in ("balanced", "late"))
    assert not balanced["tables"]["straggler"]
    (row,) = balanced["tables"]["collectives"]
    assert (row["matched"], row["size_bytes"]) == (7, 4 * 256 * 257)
    cause = late["tables"]["straggler"][0]
    assert (cause["rank"], cause["name"]) == (1, "between forward and backward")
    assert cause["delta_ns"] > 0.13e9


@pytest.fixture(scope="module")
def address():
    import dask
    from distributed import LocalCluster

    # A scheduler serves HTTP even with no dashboard, so give it a free port on loopback.
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 1}),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs=quiet,
        ) as local,
    ):
        yield local.scheduler_address


@pytest.mark.frameworks
def test_a_cluster_gives_the_same_report(tmp_path, address, monkeypatch):
    Simulation(5, data_parallel(5)).write(tmp_path / "job")
    (tmp_path / "job/rank3.json").write_text('{"traceEv')
    monkeypatch.chdir(tmp_path)  # the workers' folder is another
    for command in ("summarize", "explain"):
        assert run(command, "job", "--scheduler", address) == run_process(command, "job")


def read_or_die(path, marker):
    if path.endswith("poison") or (path.endswith("3") and not marker.exists()):
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return path.upper()


@pytest.mark.frameworks
def test_a_killed_worker_loses_no_rank(tmp_path, address):
    task, paths = partial(read_or_die, marker=tmp_path / "killed"), [f"/r{n}" for n in range(6)]
    assert dict(cluster.each(task, paths, address, print)) == {p: p.upper() for p in paths}
    assert (tmp_path / "killed").exists()


@pytest.mark.frameworks
def test_a_file_that_kills_every_worker_is_named(tmp_path, address):
    task = partial(read_or_die, marker=tmp_path / "killed")
    results = dict(cluster.each(task, ["/r1", "/poison", "/r2"], address, print))
    assert isinstance(results.pop("/poison"), Failure)
    assert results == {"/r1": "/R1", "/r2": "/R2"}


@pytest.mark.frameworks
def test_a_scheduler_that_does_not_answer(tmp_path):
    import dask

    Simulation(2, data_parallel(2)).write(tmp_path)
    with socket.socket() as closed, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        assert "no Dask scheduler answers" in refusal("summarize", tmp_path, "--scheduler", address)


def test_without_dask(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    Simulation(2, data_parallel(2)).write(tmp_path)
    assert "extra [dask]" in refusal("summarize", tmp_path, "--scheduler", "unused")


@pytest.mark.frameworks
def test_the_library_reads_on_a_cluster_too(tmp_path, address):
    Simulation(3, data_parallel(3)).write(tmp_path)
    assert profkit.explain(tmp_path, scheduler=address).text() == profkit.explain(tmp_path).text()
    assert len(profkit.load(tmp_path, scheduler=address).ranks) == 3
