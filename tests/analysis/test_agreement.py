"""summarize, explain, diff and the ranks view agree, with each other and with plain counting."""

from statistics import median

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from profkit.analysis.diff.reduce import reduce
from profkit.analysis.explain import explain
from profkit.analysis.ranks.digest import digest
from profkit.analysis.summarize import view
from profkit.analysis.views import Request
from profkit.enrich.selection import select
from profkit.model.selection import Selection
from support import kernel, launch, op, span, step, trace_of

WORK = {  # name: operator, stream, category, class
    "gemm": ("aten::mm", 7, "kernel", "compute"),
    "side_kernel": ("aten::add", 9, "kernel", "compute"),
    "ncclKernel_AllReduce": ("c10d::allreduce_", 20, "kernel", "communication"),
    "deep_ep::intranode::dispatch": ("FusedDispatch", 21, "kernel", "communication"),
    "unheard_of": ("_C_custom_ar::all_reduce", 7, "kernel", "communication"),
    "Memcpy HtoD (Pinned -> Device)": ("aten::copy_", 7, "gpu_memcpy", "copy"),
}
ANNOTATIONS = {
    "prefill": "execute_context_1(64)_generation_0(0)",
    "decode": "execute_context_0(0)_generation_2(2)",
}

_action = st.tuples(st.sampled_from([*WORK, "sync", "pause"]), st.integers(1, 150))
_step = st.tuples(st.sampled_from(list(ANNOTATIONS)), st.lists(_action, max_size=6))
programs = st.tuples(st.lists(_step, min_size=1, max_size=6), st.booleans(), st.integers(0, 300))


def record(steps, is_server, earlier):
    """The events, and for each step its time and the microseconds of each class of work in it."""
    now, free_at, events, ranges = 1000, {7: 1000 + earlier}, [], []
    ran = {kind: set() for kind in ("compute", "communication", "copy")}
    if earlier:
        events.append(kernel("from_before", 1, 1000, earlier))
        ran["compute"] |= set(range(1000, 1000 + earlier))
    for number, (phase, actions) in enumerate(steps):
        start, begin = now, max(now, *free_at.values())
        for name, time in [("gemm", 20), *actions, ("gemm", 20)]:
            call = 100 + len(events)
            if name == "pause":
                now += time
            elif name == "sync":
                end = max(now, *free_at.values()) + 3
                events.append(launch(call, now, end - now, "cudaDeviceSynchronize"))
                now = end
            else:
                operator, stream, category, kind = WORK[name]
                begins = max(now + 8, free_at.get(stream, 0))
                events += [op(operator, now + 1, 9), launch(call, now + 3, 4)]
                events.append(kernel(name, call, begins, time, stream=stream, cat=category))
                ran[kind] |= set(range(begins, begins + time))
                now, free_at[stream] = now + 10, begins + time
        mark = (
            span(ANNOTATIONS[phase], start, 10) if is_server else step(number, start, now - start)
        )
        events.insert(0, mark)
        ranges.append(set(range(begin, max(now, *free_at.values()))))
    return events, [{"step": time, **{k: v & time for k, v in ran.items()}} for time in ranges]


def rows(trace, name):
    return [row for row in view(trace, name, Request()) if row["step"] is not None]


def nanos(microseconds):
    return 1000 * len(microseconds)


def expected(one):
    busy = one["compute"] | one["communication"] | one["copy"]
    return {
        "step_ns": nanos(one["step"]),
        "busy_ns": nanos(busy),
        "idle_ns": nanos(one["step"] - busy),
        "compute_ns": nanos(one["compute"]),
        "communication_ns": nanos(one["communication"]),
        "exposed_ns": nanos(one["communication"] - one["compute"]),
    }


def summarized(trace):
    return [a | b for a, b in zip(rows(trace, "steps"), rows(trace, "distributed"), strict=True)]


@settings(max_examples=50)
@given(programs)
def test_every_command_has_the_same_steps_busy_time_and_communication(program):
    events, truth = record(*program)
    trace, truth = trace_of(events), list(map(expected, truth))
    steps = summarized(trace)
    assert [{key: row[key] for key in truth[0]} for row in steps] == truth
    typical = [row for row in steps if row["counted"]]
    assert len({row["phase"] for row in typical}) == 1

    def mean(key):
        return pytest.approx(sum(row[key] for row in typical) / len(typical), abs=1)

    (device,) = view(trace, "devices", Request())
    assert device["idle_ns"] == sum(row["idle_ns"] for row in truth)

    tables = {table.name: table for table in explain(trace).tables}
    assert tables["steps"]["recorded_ns"] == [row["step_ns"] for row in truth]
    assert tables["steps"]["replayed_ns"] == pytest.approx(tables["steps"]["recorded_ns"], 0.001)
    assert tables["steps"]["counted"] == [row["counted"] for row in steps]
    shares = {row["name"]: row["per_step_ns"] for row in tables["breakdown"]}
    assert shares["compute"] == mean("compute_ns")
    assert shares["exposed communication"] == mean("exposed_ns")
    assert shares["idle"] == mean("idle_ns")

    run = reduce(trace)
    assert (run.steps, run.phase) == (len(typical), typical[0]["phase"])
    assert run.step_ns == median(row["step_ns"] for row in typical)
    assert run.idle_ns == median(row["idle_ns"] for row in typical)
    assert (run.stopped_ns or 0) == median(row["exposed_ns"] for row in typical)

    rank, of_phase = digest(trace), [row for row in steps if row["phase"] == run.phase]
    assert (rank.end - rank.start).tolist() == [row["step_ns"] for row in of_phase]
    assert rank.compute_ns == sum(row["compute_ns"] for row in of_phase)


@given(programs, st.integers(0, 5), st.integers(0, 5))
def test_chosen_steps_keep_their_numbers_and_times(program, first, more):
    events, truth = record(*program)
    first = min(first, len(truth) - 1)
    part = select(trace_of(events), Selection((first, first + more)))
    wanted = [{"step": n} | expected(one) for n, one in enumerate(truth)][first:][: more + 1]
    assert [{key: row[key] for key in wanted[0]} for row in summarized(part)] == wanted
    replayed = explain(part).tables[-1]
    assert replayed["recorded_ns"] == [row["step_ns"] for row in wanted]
    assert replayed["replayed_ns"] == pytest.approx(replayed["recorded_ns"], 0.001)
