"""Each cause has a simulated program with it and the same program fixed."""

import pytest
from simulator import Machine

from profkit.analysis.explain import explain
from profkit.analysis.explain.causes import CAUSES
from support import by_name, span

A100 = [{"id": 0, "name": "A100 80GB PCIe", "computeMajor": 8, "computeMinor": 0, "numSms": 108}]
FAST_GEMM = "ampere_fp16_s16816gemm_fp16_128x128_ldg8_f2f_tn"


def findings(machine, devices=A100):
    return by_name(explain(machine.trace(deviceProperties=devices)).tables[0], "cause")


def train(m):
    for _ in range(10):
        m.kernel(FAST_GEMM, 2000)


def input_pipeline(m, fixed):
    m.load(1000 if fixed else 50_000)
    train(m)


def launch_bound(m, fixed):
    if fixed:
        m.graph([("add", 5)] * 100)
    else:
        for _ in range(100):
            m.kernel("add", 5, host=30)


def host_syncs(m, fixed):
    for _ in range(4):
        m.python("glue", 800)
        m.kernel(FAST_GEMM, 2000)
        if not fixed:
            m.copy("DtoH", 2)


def host_work(m, fixed):
    m.cpu("aten::mm", 20_000)
    m.python("metrics", 10 if fixed else 6000)


def small_operators(m, fixed):
    m.cpu("aten::mm", 5000)
    for _ in range(1 if fixed else 300):
        m.cpu("aten::add", 300 if fixed else 10)


def pageable_copy(m, fixed):
    m.copy("HtoD", 400 if fixed else 1600, size=9_600_000, pageable=not fixed)
    train(m)


def exposed_copies(m, fixed):
    m.copy("HtoD", 5000, size=10**8, pageable=False, stream=8 if fixed else 7)
    train(m)


def no_tensor_cores(m, fixed):
    m.kernel(*((FAST_GEMM, 3000) if fixed else ("ampere_sgemm_128x64_tn", 9000)))
    train(m)


def misaligned_gemm(m, fixed):
    name = "cutlass_75_tensorop_f16_s1688gemm_f16_256x128_32x2_tn_align"
    m.kernel(*((name + "8", 4000) if fixed else (name + "1", 8000)))
    train(m)


def allocator_churn(m, fixed):
    if not fixed:
        m.call("cudaMalloc", 900)
    train(m)
    if not fixed:
        m.synchronize("cudaFree", 2000)


def exposed_communication(m, fixed):
    if not fixed:
        train(m)
    m.wait_event(20, m.record(7))
    m.kernel("ncclDevKernel_AllReduce", 5000, stream=20)
    done = m.record(20)
    if fixed:
        train(m)
    m.wait_event(7, done)
    m.kernel("update", 100)


def memory_leak(m, fixed):
    address = int(m.now)
    m.allocate(2**21, address)
    train(m)
    if fixed:
        m.allocate(-(2**21), address)


def recompilation(m, fixed):
    if not fixed and m.step % 2:
        m.cpu("dynamo", 90_000)
    version, rows = (0, 64) if fixed else ((m.step + 1) // 2, 64 + (m.step + 1) // 2)
    with m.inside(f"Torch-Compiled Region: 0/{version}", "cpu_op"):
        m.cpu("CompiledFunction", 9000, **{"Input Dims": [[8, 8], [rows, 8]]})


def periodic_work(m, fixed):
    if not fixed and m.step % 3 == 2:
        for _ in range(8):
            m.cpu("aten::linear", 3000)
    with m.inside("forward"):
        m.cpu("aten::linear", 3000)
    m.cpu("MmBackward0", 6000)


def pipeline_bubble(m, fixed):
    m.cpu("c10d::recv_", 5)
    m.kernel("ncclDevKernel_SendRecv", 10_000 if fixed else 20_000)
    train(m)


def inputs(*dims, types=None):
    return {"Input Dims": list(dims), "Input type": types or ["c10::Half"] * len(dims)}


def unfused_kernels(m, fixed):
    rows = [8192, 4096]
    for name in ["triton_poi_fused"] if fixed else ["aten::sigmoid", "aten::neg", "aten::exp"]:
        m.kernel("elementwise_kernel", 1500, op=name, **inputs(rows))
    train(m)


def unfused_attention(m, fixed):
    heads, scores = [64, 4096, 64], [64, 4096, 4096]
    if fixed:
        m.kernel("flash_fwd_kernel", 2500)
    else:
        m.kernel(FAST_GEMM, 3000, op="aten::bmm", **inputs(heads, [64, 64, 4096]))
        m.kernel("elementwise_kernel", 3000, op="aten::mul", **inputs(scores))
        m.kernel("SoftMaxForward", 4000, op="aten::_softmax", **inputs([8, 8, 4096, 4096]))
        m.kernel(FAST_GEMM, 3000, op="aten::bmm", **inputs(scores, heads))


def casts(m, fixed):
    weight = [8192, 8192]
    if not fixed:
        types = ["c10::Half", "float"]
        m.kernel("direct_copy", 900, op="aten::copy_", **inputs(weight, weight, types=types))
    m.kernel(FAST_GEMM, 300, op="aten::mm", **inputs([8, 8192], weight))


def layout_changes(m, fixed):
    if not fixed:
        m.kernel("nchwToNhwcKernel", 3000)
    train(m)


def below_roof(m, fixed):
    shapes = inputs([512, 2**20], [2**20, 512])
    m.kernel(FAST_GEMM, 3524 if fixed else 20_000, grid=[4, 4, 1], op="aten::mm", **shapes)


@pytest.mark.parametrize("cause", sorted(set(CAUSES) - {"cold_start", "no_kv_cache"}))
def test_a_cause_is_found_with_the_saving_of_its_fix_and_only_where_it_is(cause):
    slow, fixed = (Machine().run(lambda m, f=f: globals()[cause](m, f), 6) for f in (False, True))
    found = findings(slow)
    assert list(found) == [cause]
    steps = len(slow.step_times) + (not slow.free_at)  # with no device, the first counts too
    first = (slow.finished[0] - fixed.finished[0]) * (not slow.free_at)
    saved = 1000 * (first + sum(slow.step_times) - sum(fixed.step_times)) / steps
    assert found[cause]["saving_ns"] == pytest.approx(saved, rel=0.05, abs=1)
    # Half of a bubble is still one.
    assert not findings(fixed).keys() - {"pipeline_bubble"}
    if question := found[cause]["what_if"]:
        (answer,) = explain(slow.trace(deviceProperties=A100), [question]).tables[1]
        assert answer["saving_ns"] == found[cause]["saving_ns"]


def test_a_slow_loader_that_the_device_hides_saves_nothing():
    assert not findings(Machine().run(lambda m: (m.load(15_000), train(m))))


def test_a_device_whose_events_stop_early_is_not_taken_for_idle():
    machine = Machine().run(lambda m: (train(m), m.python("log", 15_000)), 8)
    assert not findings(machine)
    machine.events = [e for e in machine.events if e["cat"] != "kernel" or e["ts"] < 90_000]
    result = explain(machine.trace(deviceProperties=A100))
    assert not list(result.tables[0])
    assert "left out as missing device events" in result.headline[0]


def test_launches_still_queued_when_the_recording_ends_are_no_loss():
    machine = Machine().run(train, 8)
    machine.events = [e for e in machine.events if e["cat"] != "kernel" or e["ts"] < 90_000]
    assert len(explain(machine.trace(deviceProperties=A100)).headline) == 1


def test_slow_kernels_that_the_host_hides_save_nothing():
    def program(m):
        for _ in range(50):
            m.kernel("ampere_sgemm_128x64_tn", 20, host=40)

    assert list(findings(Machine().run(program))) == ["launch_bound"]


def test_a_synchronisation_that_leaves_the_device_no_gap_is_no_finding():
    assert not findings(Machine().run(lambda m: (train(m), m.synchronize())))


def test_a_device_without_tensor_cores_is_not_told_to_use_them():
    machine = Machine().run(lambda m: m.kernel("sgemm_128x64_tn", 9000))
    assert "no_tensor_cores" in findings(machine)
    assert not findings(machine, [{"id": 0, "computeMajor": 6}])


@pytest.mark.parametrize(
    "name", ["volta_dgemm_128x64_nn", "gemv2T_kernel_val", "splitKreduce_kernel"]
)
def test_kernels_that_no_lower_precision_helps_are_left_alone(name):
    assert not findings(Machine().run(lambda m: m.kernel(name, 9000)))


@pytest.mark.parametrize(("width", "cause"), [(1023, "misaligned_gemm"), (1024, "no_tensor_cores")])
def test_a_half_precision_fallback_is_blamed_on_an_odd_size(width, cause):
    shapes = {"Input Dims": [[64, 512], [512, width]]}
    machine = Machine().run(lambda m: m.kernel("volta_fp16_sgemm_fp16_128x64_nn", 9000, **shapes))
    assert list(findings(machine)) == [cause]


def test_a_pool_that_only_grows_is_no_churn():
    def program(m):
        m.call("cudaMalloc", 900)
        m.kernel(FAST_GEMM, 500)

    assert "allocator_churn" not in findings(Machine().run(program))


@pytest.mark.parametrize(
    "sizes", [[9, 0, 0, 0, 0], [4, 4, 0, 0, 0], [4, -4, 4, -4, 4], [1, 1, 1, -3, 1]]
)
def test_memory_that_settles_or_swings_is_no_leak(sizes):
    changes = iter(sizes)
    machine = Machine().run(lambda m: (m.allocate(next(changes) * 2**20, 1), train(m)), len(sizes))
    assert not findings(machine)


def keeping(leaks, batches):
    """Each step keeps its `leaks` bytes for good, and a batch of so many MiB until the next."""
    held, steps = [], iter(zip(leaks, batches, strict=True))

    def program(m):
        leak, batch = next(steps)
        if held:
            m.allocate(-held.pop(), 1)
        with m.inside("aten::stack", "cpu_op"):
            m.allocate(batch * 2**20, 1)
        held.append(batch * 2**20)
        if leak:
            with m.inside("aten::clone", "cpu_op"):
                m.allocate(leak, int(m.now) + 2)
        train(m)

    return findings(Machine().run(program, len(leaks))).get("memory_leak")


@pytest.mark.parametrize(
    ("leaks", "batches", "size"),
    [
        ([4096] * 6, [9] * 6, "4.00 KiB"),
        ([2**20, 0] * 5, [9] * 10, "512 KiB"),
        ([2**17] * 8, [9, 5, 2, 8, 3, 7, 6, 1], "128 KiB"),
        ([0] * 4, [1, 2, 3, 4], "1.00 MiB"),
    ],
)
def test_a_leak_may_be_small_periodic_or_hidden_by_varying_batches(leaks, batches, size):
    evidence = keeping(leaks, batches)["evidence"]
    assert f"holds {size} more" in evidence
    assert ("from 'aten::clone'" in evidence) == any(leaks)


@pytest.mark.parametrize(
    ("leaks", "batches"),
    [([0] * 3, [2, 3, 9]), ([0] * 5, [1, 4, 3, 7, 9]), ([512] * 9, [1] * 9)],
)
def test_batches_that_grow_by_chance_and_kept_scalars_are_no_leak(leaks, batches):
    assert not keeping(leaks, batches)


def test_a_full_queue_that_is_longer_than_the_recording_is_no_leak():
    def program(m):
        m.allocate(2**20, int(m.now) + 1)
        m.allocate(-(2**20), int(m.now) + 10**9)
        train(m)

    assert not findings(Machine().run(program, 8))


@pytest.mark.parametrize(
    ("waits", "found"),
    [
        ([1, 6, 1, 1, 9, 1, 4, 1], False),
        ([4] * 8, True),
        ([1, 1, 1, 30, 1, 1, 1, 1], True),
        ([1, 18] * 4, True),
    ],
)
def test_a_loader_that_loses_its_core_now_and_then_is_not_slow(waits, found):
    times = iter(waits)
    machine = Machine().run(lambda m: (m.load(1000 * next(times)), m.cpu("aten::mm", 30_000)), 8)
    assert ("input_pipeline" in findings(machine)) == found


def test_a_stall_in_one_step_of_many_is_not_the_programs():
    stalls = iter([0, 0, 9000, 0, 0])
    assert not findings(
        Machine().run(lambda m: (m.cpu("aten::mm", 9000), m.python("x", next(stalls))), 5)
    )


@pytest.mark.parametrize(("stalls", "found"), [([90, 5, 1.1], []), ([8, 9, 10], ["host_work"])])
def test_without_steps_a_stall_must_come_back_at_the_same_length(stalls, found):
    machine = Machine()
    for time in stalls:
        machine.cpu("aten::mm", 9000)
        machine.python("x", 1000 * time)
    assert list(findings(machine)) == found


def test_without_steps_the_first_batch_is_start_up():
    machine = Machine()
    for time in (90_000, 100, 100):
        machine.load(time)
        machine.cpu("aten::mm", 9000)
    assert not findings(machine)


def test_a_loader_that_stalls_once_is_reported_as_such():
    waits = iter([100, 100, 9000, 100])
    found = findings(Machine().run(lambda m: (m.load(next(waits)), m.cpu("aten::mm", 9000))))
    assert "Nearly all of the saving is in step 2" in found["input_pipeline"]["evidence"]


def test_a_slow_first_step_is_warm_up():
    waits = iter([90_000, 100, 100, 100])
    found = findings(Machine().run(lambda m: (m.load(next(waits)), m.cpu("aten::mm", 9000))))
    assert [(cause, row["saving_ns"]) for cause, row in found.items()] == [("cold_start", 0)]
    assert "takes 89.9 ms longer" in found["cold_start"]["evidence"]


def test_a_collective_on_the_host_is_exposed_communication():
    def program(m):
        m.cpu("aten::mm", 9000)
        m.events.append(span("gloo:all_reduce", m.now + 20, 3000, tid=9))
        m.now += 3050

    assert findings(Machine().run(program))["exposed_communication"]["saving_ns"] == 3_000_000


def test_overlapping_findings_are_not_presented_as_a_sum():
    def program(m):
        m.load(9000)
        train(m)
        m.copy("DtoH", 2)

    table = explain(Machine().run(program).trace()).tables[0]
    assert table["cause"] == ["host_syncs", "input_pipeline"]
    assert sum(table["saving_ns"]) > 17_000_000
    assert "do not add up. All together would save 9.0" in table.notes[0]
