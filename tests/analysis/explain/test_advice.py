"""Findings that only look right, and advice that must fit the program."""

import numpy as np
import pytest
from simulator import Machine
from test_causes import A100, FAST_GEMM, findings, inputs, periodic_work, recompilation, train

from profkit.analysis.explain import explain
from profkit.analysis.explain.overhead import event_cost_ns, time_at_events
from profkit.enrich.recorded import Slowdown
from profkit.enrich.steps import steps_of
from profkit.enrich.vocabulary import tokens_in
from profkit.model import intervals
from profkit.model.kinds import Role
from support import by_name, event, kernel, refusal, span, tables, write_trace


def saving(machine, question):
    (answer,) = explain(machine.trace(deviceProperties=A100), [question]).tables[1]
    return answer["saving_ns"] / 1000


def polling(m, late=lambda: 0):
    for _ in range(3):
        m.kernel(FAST_GEMM, 4000)
        m.now = m.free_at[7] + 5 + late()


def test_a_host_that_polls_memory_waits_for_the_device():
    slow, quick = Machine().run(polling), Machine({FAST_GEMM: 0.5}).run(polling)
    assert saving(slow, "device=2x") == slow.step_times[-1] - quick.step_times[-1]


def test_a_pause_that_ends_with_the_kernel_only_now_and_then_is_no_polling():
    delays = iter([0, 300, 500] * 4)
    assert saving(Machine().run(lambda m: polling(m, lambda: next(delays))), "device=2x") < 100


def test_a_wait_for_a_kernel_whose_launch_is_unknown_is_followed():
    def program(m):
        m.kernel(FAST_GEMM, 2500)
        m.wait_event(20, m.record(7))
        m.kernel("ncclDevKernel_Generic", 1700, stream=20)
        m.events[-1]["args"]["correlation"] = 0
        m.synchronize()

    assert saving(Machine().run(program), "communication=0") == pytest.approx(1700, rel=0.01)


def test_the_finding_of_a_wait_and_the_question_about_its_call_agree():
    machine = Machine().run(lambda m: (train(m), m.synchronize(), m.python("log", 3000)), 6)
    found = findings(machine)["host_syncs"]["saving_ns"] / 1000
    assert found == saving(machine, "cudaDeviceSynchronize=0") == pytest.approx(3000, rel=0.02)


@pytest.mark.parametrize(
    ("question", "words"), [("mm=fixed", "only the cause"), ("casts=fixed", "no such cause")]
)
def test_only_a_cause_that_is_there_can_be_fixed(tmp_path, question, words):
    path = write_trace(tmp_path / "t.json", Machine().run(train).events)
    assert words in refusal("explain", path, "--what-if", question)


def profiled(cost):
    """Every event costs the host this much more, and the quickest leads show it."""

    def program(m):
        for _ in range(100):
            with m.inside("aten::linear", "cpu_op"):
                m.now += cost / 2.7
                m.kernel("add", 2, host=20 + 3 * cost - cost / 2.7)

    return Machine().run(program)


def test_the_profilers_own_time_is_no_saving():
    bare, slowed = profiled(0), profiled(3)
    assert event_cost_ns(slowed.trace()) == pytest.approx(3000, rel=0.01)
    assert saving(slowed, "profiler=0") == pytest.approx(900, rel=0.02)
    savings = [findings(one)["launch_bound"]["saving_ns"] for one in (bare, slowed)]
    assert savings[1] == pytest.approx(savings[0], rel=0.02)


def test_a_step_that_was_measured_without_the_profiler_is_not_estimated():
    trace = profiled(3).trace()
    assert any("which takes about 2.4" in note for note in explain(trace).tables[0].notes)
    trace.info.extra_info = Slowdown(3_300_000, 2_000_000, 20).as_info()
    assert any("measured at 2.00 ms" in note for note in explain(trace).tables[0].notes)


def test_the_profiler_never_takes_all_of_a_threads_time():
    machine = Machine()
    for _ in range(500):
        with machine.inside("aten::t", "cpu_op"):
            machine.now += 1
            machine.cpu("aten::transpose", 0.1)
    trace = machine.trace()
    assert (
        intervals.covered(time_at_events(trace), *map(np.atleast_1d, trace.span)) < 0.61 * 550_000
    )


def test_an_ordinary_kernel_of_doubles_is_not_misaligned():
    name = "Kernel2<cutlass_80_tensorop_d884gemm_64x32_16x4_nn_align1>"
    assert not findings(Machine().run(lambda m: m.kernel(name, 9000)))


def test_churn_of_expandable_segments_is_not_told_to_use_them():
    def program(m):
        m.call("cuMemMap", 3000)
        train(m)
        m.synchronize()
        m.call("cuMemUnmap", 3000)

    assert "expandable" not in findings(Machine().run(program))["allocator_churn"]["advice"]


def test_a_recompilation_names_the_shape_that_changed():
    found = findings(Machine().run(lambda m: recompilation(m, False), 6))["recompilation"]
    assert "3 times in 3 of 6 steps" in found["evidence"]
    assert "from [64,8] to [65,8]" in found["evidence"]


def test_a_first_compilation_is_a_cold_start():
    machine = Machine()
    machine.cpu("dynamo", 90_000)
    machine.cpu("Torch-Compiled Region: 0/0", 1000)
    assert list(findings(machine)) == ["cold_start"]


@pytest.mark.parametrize(("names", "found"), [("abcd", True), ("aaaa", False)])
def test_slow_launches_are_a_cold_start_if_each_is_the_first_of_its_kernel(names, found):
    machine = Machine()
    for name in names:
        number = machine.call("cudaLaunchKernel", 9000)
        machine.events.append(kernel(name, number, machine.now + 5, 10))
        machine.now += 100
    assert ("cold_start" in findings(machine)) == found


def test_periodic_work_says_its_period_and_points_to_its_time():
    found = findings(Machine().run(lambda m: periodic_work(m, False), 9))["periodic_work"]
    assert "One step in 3, from step 2 on, does 24.0 ms" in found["evidence"]
    assert (found["end_ns"] - found["start_ns"], found["event"]) == (24e6, "aten::linear")


def test_a_pause_that_begins_before_the_step_that_it_slows_down():
    def program(m):
        m.now += 30_000 * (m.step % 4 == 3)
        m.cpu("aten::mm", 9000)
        m.now += 200

    assert findings(Machine().run(program, 12))["periodic_work"]["saving_ns"] == pytest.approx(
        7.5e6, rel=0.1
    )


def test_a_pause_of_every_step_is_not_periodic_where_it_is_a_little_longer():
    def program(m):
        m.cpu("aten::mm", 9000)
        m.now += 5000 if m.step % 4 == 3 else 2700
        m.cpu("aten::relu", 500 + 1500 * (m.step % 4 == 3))

    assert "periodic_work" not in findings(Machine().run(program, 12))


def test_a_script_that_generates_gets_no_advice_about_an_engine():
    trace = Machine().run(lambda m: (m.cpu("aten::mm", 2000), m.python("x", 9000)), 6).trace()
    steps_of(trace).phase[:] = Role.DECODE  # as the marks of `record` set it
    (row,) = (row for row in explain(trace, []).tables[0] if row["cause"] == "host_work")
    assert "engine" not in row["advice"] and "cache_implementation" in row["advice"]


def test_operators_are_small_on_a_slow_machine_too():
    def program(m):
        for _ in range(150):
            with m.inside("aten::std", "cpu_op"):
                for _ in range(20):
                    m.now += 1
                    m.cpu("aten::view", 3)

    assert "small_operators" in findings(Machine().run(program))


def test_an_update_after_accumulating_is_not_periodic_work():
    def program(m):
        periodic_work(m, True)
        if m.step % 3 == 2:
            with m.inside("Optimizer.step#SGD.step"):
                m.cpu("aten::_fused_sgd_", 20_000)

    assert not findings(Machine().run(program, 9))


def test_a_pause_in_every_fourth_step_may_be_garbage_collection():
    machine = Machine().run(
        lambda m: (m.cpu("aten::mm", 9000), m.python("x", 30_000 * (m.step % 4 == 3))), 8
    )
    found = findings(machine)["periodic_work"]
    assert found["saving_ns"] == pytest.approx(7.5e6, rel=0.01)
    assert "gc.freeze" in found["advice"]


@pytest.mark.parametrize(("start_up", "found"), [(30_000, True), (300, False)])
def test_workers_that_start_in_each_epoch_should_persist(start_up, found):
    def program(m):
        if m.step % 4 == 3:
            m.cpu("aten::random_", 10)
            m.now += start_up
        m.python("enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__", 500)
        m.cpu("aten::mm", 9000)

    rows = findings(Machine().run(program, 12))
    assert list(rows) == ["input_pipeline"] * found
    assert all("persistent_workers" in row["advice"] for row in rows.values())


def gradients(buckets, transfer):
    def program(m):
        with m.inside("backward"):
            for _ in range(buckets):
                m.kernel(FAST_GEMM, 20_000 / buckets)
                m.synchronize_stream()
                m.wait_event(20, m.record(7))
                m.kernel("ncclDevKernel_AllReduce", transfer / buckets, stream=20)
        m.synchronize()

    return findings(Machine().run(program))["exposed_communication"]["advice"]


def test_smaller_buckets_are_advised_only_where_they_can_help():
    assert "smaller buckets" in gradients(1, 5000)
    assert "bucket" not in gradients(10, 15_000)
    assert "bucket" not in gradients(1, 90_000)


def test_a_tiny_collective_that_takes_long_is_waiting():
    def program(m):
        train(m)
        m.kernel("ncclDevKernel_AllReduce", 30_000)
        m.events[-1]["args"] |= {
            "Collective name": "allreduce",
            "In msg nelems": 1,
            "dtype": "Float",
        }

    assert "exposed_communication" not in findings(Machine().run(program))


def server():
    m = Machine()
    for name in ["context_2(512)_generation_0(0)"] + ["context_0(0)_generation_4(4)"] * 5:
        with m.inside(f"execute_{name}"):
            if "512" in name:
                for _ in range(200):
                    m.kernel("add", 5, host=40)
            else:
                m.graph([(FAST_GEMM, 100)] * 30)
        m.synchronize()
        m.now += 900
    return m


def test_a_server_has_each_phase_judged_apart_and_gets_no_advice_on_training():
    report = explain(server().trace())
    rows = list(report.tables[0])
    assert (rows[0]["phase"], rows[0]["cause"]) == ("decode", "host_syncs")
    assert by_name(rows, "cause")["launch_bound"]["phase"] == "prefill"
    assert "A decode step handles 4 tokens" in report.headline[0]
    assert "A prefill step handles 512 tokens" in report.headline[0]
    advice = " ".join(row["advice"] for row in rows)
    assert not any(word in advice for word in ("optimizer", "gradient", "torch.", "metrics"))


@pytest.mark.parametrize(
    ("name", "tokens"),
    [
        ("execute_context_1(500)_generation_3(3)", 503),
        ("execute_new_0_cached_4", 4),
        ("execute_new_2_cached_2", 0),
        ("step[DECODE bs=7]", 7),
        ("step[EXTEND bs=1 toks=300]", 300),
    ],
)
def test_the_name_of_a_servers_step_may_tell_its_tokens(name, tokens):
    assert tokens_in(name) == tokens


def chains(program, tmp_path):
    machine = Machine()
    program(machine)
    return by_name(tables(write_trace(tmp_path / "t.json", machine.events), "chains")["chains"])


def test_a_chain_is_named_by_its_class_and_saves_the_traffic_in_between(tmp_path):
    def program(m):
        for number in range(2):
            start = m.now
            for name in ("aten::neg", "aten::exp", "aten::sqrt", "aten::tanh"):
                m.kernel("elementwise_kernel", 100, op=name, **inputs([4096, 4096]))
            m.events.append(
                event("python_function", f"nn.Module: Gate_{number}", start, m.now - start)
            )
            m.kernel("elementwise_kernel", 100, op="aten::abs", **inputs([4096, 4096]))
            m.kernel(FAST_GEMM, 100, op="aten::mm")

    ((name, row),) = chains(program, tmp_path).items()
    assert (name, row["chains"], row["launches_saved"]) == ("Gate", 2, 6)
    assert row["device_saving_ns"] == 2 * 300_000


@pytest.mark.parametrize(
    "calls",
    [
        [("aten::add_", 4096)] * 4,
        [("aten::mul_", 4096), ("aten::add_", 64)] * 2,
        [("triton_poi_fused_0", 4096), ("triton_red_fused_1", 4096)],
        [("aten::neg", 4096), ("aten::mm", 4096), ("aten::exp", 4096)],
    ],
)
def test_unrelated_or_compiled_kernels_are_no_chain(tmp_path, calls):
    def program(m):
        for name, size in calls:
            m.kernel("k", 100, op=name, **inputs([size, size], [size, size]))

    assert not chains(program, tmp_path)


def test_a_softmax_between_products_of_other_sizes_is_no_attention():
    def program(m):
        m.kernel(FAST_GEMM, 3000, op="aten::bmm", **inputs([8, 512, 64], [8, 64, 512]))
        m.kernel("SoftMaxForward", 4000, op="aten::_softmax", **inputs([8, 512, 16]))
        m.kernel(FAST_GEMM, 3000, op="aten::bmm", **inputs([8, 512, 512], [8, 512, 64]))

    assert "unfused_attention" not in findings(Machine().run(program))


def test_waits_on_two_threads_count_once_and_the_worst_has_its_cost():
    machine = Machine().run(lambda m: (train(m), m.synchronize(), m.python("log", 3000)), 6)
    alone = findings(machine)["host_syncs"]["evidence"]
    assert "The device then idles for 3." in alone
    waits = [one for one in machine.events if one["name"] == "cudaDeviceSynchronize"]
    machine.events += [one | {"tid": 99, "args": {}} for one in waits]
    both = findings(machine)["host_syncs"]["evidence"]
    assert both.split(" for ")[2].split(",")[0] == alone.split(" for ")[2].split(",")[0]


@pytest.mark.parametrize("comes_first", [False, True])
def test_a_second_run_of_the_same_operators_in_some_steps_is_periodic(comes_first):
    def program(m):
        sizes = [1000] + [12_000] * (m.step % 4 == 3)
        for size in sizes[:: -1 if comes_first else 1]:
            for name in ("aten::linear", "aten::relu", "aten::linear"):
                m.cpu(name, size)

    found = findings(Machine().run(program, 12))["periodic_work"]
    assert found["saving_ns"] == pytest.approx(9e6, rel=0.1)


def test_an_optimizers_update_is_one_chain_however_many_tensors_it_has(tmp_path):
    def program(m):
        with m.inside("Optimizer.step#Adam.step"):
            for size in (4096, 64, 1024) * 4:
                for name in ("aten::lerp_", "aten::mul_", "aten::addcdiv_"):
                    m.kernel("elementwise_kernel", 100, op=name, **inputs([size, size]))

    (row,) = chains(program, tmp_path).values()
    assert (row["chains"], row["launches_saved"]) == (1, 35)


def test_a_number_that_is_copied_into_a_tensor_does_not_break_a_chain(tmp_path):
    def program(m):
        for name in ("aten::sqrt", "aten::mul_", "aten::add_"):
            with m.inside(name, "cpu_op", **inputs([4096, 4096])):
                m.cpu("aten::copy_", 2, **inputs([], []))
                m.now += 900

    (row,) = chains(program, tmp_path).values()
    assert (row["chains"], row["operators"]) == (1, "sqrt, mul_, add_")


def test_compiled_code_is_not_told_to_compile():
    def program(m):
        with m.inside("Torch-Compiled Region: 0/0", "cpu_op"):
            for name in ("aten::neg", "aten::exp", "aten::sqrt"):
                m.kernel("elementwise_kernel", 900, op=name, **inputs([4096, 4096]))

    advice = findings(Machine().run(program))["unfused_kernels"]["advice"]
    assert "inductor" in advice and "Apply torch.compile" not in advice


@pytest.mark.parametrize(("slow_calls", "cause"), [(1, "cold_start"), (4, "host_work")])
def test_operators_that_are_slow_only_at_first_are_a_cold_start(slow_calls, cause):
    def program(m):
        for call in range(4):
            for name in ("aten::sort", "aten::unbind", "aten::cumsum"):
                m.kernel("k", 200, host=9000 if call < slow_calls else 10, op=name)

    assert list(findings(Machine().run(program, 1))) == [cause]


def test_the_time_after_a_lone_steps_last_event_is_not_the_programs():
    machine = Machine().run(lambda m: (train(m), m.synchronize(), setattr(m, "now", 9e6)), 1)
    table = explain(machine.trace()).tables[0]
    assert not len(table)
    assert "idle for 100% of the step" in table.notes[1]
    assert any("The last 8.98 s hold no event" in note for note in table.notes)


@pytest.mark.parametrize(
    ("around", "operator", "words"),
    [
        ("Optimizer.step#Shampoo.step", "aten::view", "optimizer's own code"),
        ("backward", "aten::view", "hooks on gradients"),
        ("DistributedDataParallel.forward", "aten::unflatten_dense_tensors", "sync_buffers"),
        ("forward", "aten::unflatten_dense_tensors", "inside operators"),
    ],
)
def test_advice_on_a_stall_fits_the_part_of_the_step(around, operator, words):
    def program(m):
        with m.inside(around):
            m.cpu(operator, 30_000)
        train(m)
        m.synchronize()

    assert words in findings(Machine().run(program))["host_work"]["advice"]


def test_freeing_what_a_loop_made_belongs_to_the_loop():
    def program(m):
        m.cpu("aten::mm", 5000)
        for _ in range(2000):
            m.cpu("aten::add", 5)
        m.now += 1500

    assert list(findings(Machine().run(program))) == ["small_operators"]


def test_the_slow_rest_of_a_step_that_forks_is_saved_too():
    def program(m, forks):
        if forks := forks and m.step % 4 == 3:
            m.cpu("aten::random_", 10)
            m.now += 30_000
        m.python("enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__", 500)
        m.cpu("aten::mm", 16_000 if forks else 9000)

    slow, fixed = (Machine().run(lambda m, f=f: program(m, f), 12) for f in (True, False))
    found = findings(slow)["input_pipeline"]["saving_ns"] / 1000
    assert found == pytest.approx((slow.now - fixed.now) / 12, rel=0.01)


@pytest.mark.parametrize(("busy", "overlaps"), [(None, True), (0.5, True), (0.99, False)])
def test_overlapping_is_advised_only_if_a_core_is_free(busy, overlaps):
    def program(m):
        m.load(9000)
        m.cpu("aten::mm", 9000)
        m.python("gloo:all_reduce", 9000)

    trace = Machine().run(program).trace()
    trace.info.producer, trace.info.system_cpu_utilization = "PyTorch", busy
    found = by_name(explain(trace).tables[0], "cause")
    assert ("async_op" in found["exposed_communication"]["advice"]) == overlaps
    assert "num_workers=4" in found["input_pipeline"]["advice"]
    assert ("only if the loader waits" in found["input_pipeline"]["advice"]) != overlaps


@pytest.mark.parametrize(("lost", "found"), [(0, ["launch_bound", "host_work"]), (3, [])])
def test_the_gaps_of_a_thinned_trace_are_no_pauses(lost, found):
    def program(m):
        # An operator that changes a view in place skips numbers in a whole trace too.
        numbers = range(m.step * 1000, m.step * 1000 + 350, 7)
        for name, shift in (("aten::mm", 0), ("MmBackward0", lost)):
            for number in numbers:
                m.kernel(FAST_GEMM, 5, host=200, op=name, **{"Sequence number": number + shift})
        m.now += 5000

    table = explain(Machine().run(program).trace()).tables[0]
    assert [row["cause"] for row in table] == found
    assert any("operators are missing" in note for note in table.notes) == (not found)


def test_collectives_that_run_at_once_on_the_host_count_once():
    def program(m):
        m.cpu("aten::mm", 9000)
        m.events += [span("gloo:all_reduce", m.now + 10, 5000, tid=tid) for tid in (8, 9)]
        m.now += 5050

    found = findings(Machine().run(program))["exposed_communication"]
    assert "takes 5.00 ms a step, in 2 collectives" in found["evidence"]


def with_closure(forward):
    def program(m):
        with m.inside("Optimizer.step#Adam.step"):
            forward(m)
            m.cpu("aten::mm", 3000)
            m.cpu("MmBackward0", 3000)
            m.cpu("aten::_fused_adam_", 500)

    return findings(Machine().run(program))


def test_a_stall_in_a_closure_is_not_the_optimizers():
    found = with_closure(lambda m: (m.cpu("aten::mm", 3000), m.python("x", 9000)))
    assert "out of the step" in found["host_work"]["advice"]


def test_a_chain_in_a_closure_is_not_the_optimizers():
    names = ("aten::neg", "aten::exp", "aten::sqrt")
    found = with_closure(lambda m: [m.cpu(n, 3000, **inputs([4096, 4096])) for n in names])
    assert "torch.compile to the model" in found["unfused_kernels"]["advice"]
    assert "Most is in 'neg, exp, sqrt'" in found["unfused_kernels"]["evidence"]


@pytest.mark.parametrize(
    ("kind", "operator", "words"),
    [
        ("Adam", "aten::add_", "Give Adam fused=True"),
        ("Adam", "aten::_fused_adam_", "Adam is fused already"),
        ("RMSprop", "aten::add_", "torch.compile on its step"),
    ],
)
def test_advice_on_an_update_is_for_the_optimizer_in_use(kind, operator, words):
    def program(m):
        m.cpu("MmBackward0", 3000)
        with m.inside(f"Optimizer.step#{kind}.step"):
            m.now += 9000
            m.cpu(operator, 500)

    assert words in findings(Machine().run(program))["host_work"]["advice"]


@pytest.mark.parametrize(
    ("node", "before", "inside", "after", "found"),
    [
        ("MmBackward0", 9000, 10, 1, True),
        ("MmBackward0", 1, 9000, 1, False),
        ("MmBackward0", 1, 10, 9000, False),
        ("torch::autograd::AccumulateGrad", 1, 9000, 1, True),
    ],
)
def test_a_slow_hook_on_a_cpu_is_host_work(node, before, inside, after, found):
    def program(m):
        m.cpu("aten::mm", 9000)
        with m.inside(f"autograd::engine::evaluate_function: {node}", "cpu_op"):
            m.now += before
            m.cpu(node, inside)
            m.now += after

    rows = findings(Machine().run(program))
    assert ["hooks on gradients" in row["advice"] for row in rows.values()] == [True] * found


def test_an_operator_that_is_slow_on_one_large_input_is_no_cold_start():
    def program(m):
        train(m)
        m.synchronize()
        for name in ("aten::cat", "aten::flip", "aten::roll"):
            m.cpu(name, 9000, **inputs([4096, 4096]))
            for _ in range(3):
                m.cpu(name, 5, **inputs([4]))
        train(m)

    assert "cold_start" not in findings(Machine().run(program, 1))


def test_what_is_compiled_in_every_step_is_no_cold_start():
    def program(m):
        with m.inside("PjitFunction(f)", "cpu_op"):
            m.cpu("backend_compile", 20_000)

    assert list(findings(Machine().run(program, 8))) == ["recompilation"]


def test_generation_without_a_cache_is_found():
    def generated(has_cache):
        def program(m):
            length = 100 + m.step
            rows = 1 if has_cache else length
            m.cpu("aten::mm", 200 * rows, **inputs([rows, 512], [512, 512]))
            m.cpu("aten::bmm", 10 * rows, **inputs([8, rows, 64], [8, 64, length]))
            m.cpu("aten::mm", 3000, **inputs([1, 512], [512, 9000]))

        machine = Machine().run(program, 8)
        steps_of(trace := machine.trace()).phase[:] = Role.DECODE
        return by_name(explain(trace).tables[0], "cause"), machine.now / 8 * 1000

    (found, slow), (none, fixed) = generated(False), generated(True)
    assert found["no_kv_cache"]["saving_ns"] == pytest.approx(slow - fixed, rel=0.02)
    assert not none


def test_what_recording_adds_inside_operators_is_no_saving():
    def predicted(faults):
        def program(m):
            m.cpu("aten::mm", 9000, **inputs([512, 512], [512, 512]))
            for name in ("aten::neg", "aten::exp", "aten::sqrt"):
                m.cpu(name, 3000 + faults * (m.step % 4 != 2), **inputs([4096, 4096]))

        trace = Machine().run(program, 20).trace()
        trace.info.extra_info = Slowdown(18_000_000 + 2250 * faults, 18_000_000, 20).as_info()
        return by_name(explain(trace).tables[0], "cause")["unfused_kernels"]["saving_ns"]

    assert predicted(12_000) == pytest.approx(predicted(0), rel=0.02)


def test_an_overlapped_transfer_saves_no_more_than_the_cores_idle_time():
    machine = Machine().run(lambda m: (m.cpu("aten::mm", 9000), m.python("gloo:all_reduce", 9000)))
    trace = machine.trace()
    trace.info.system_cpu_utilization = 0.7
    (found,) = explain(trace).tables[0]
    assert found["saving_pct"] == pytest.approx(30, abs=0.5)


def test_compiling_a_model_on_a_cpu_saves_its_python_too():
    def predicted(python):
        def program(m):
            start = m.now
            for name in ("aten::neg", "aten::exp", "aten::sqrt"):
                m.cpu(name, 3000, **inputs([4096, 4096]))
            for _ in range(10):
                m.now += python
                m.cpu("aten::mm", 900)
            m.events.append(event("python_function", "nn.Module: Net_0", start, m.now - start))

        return findings(Machine().run(program))["unfused_kernels"]["saving_ns"]

    assert predicted(200) - predicted(0) == pytest.approx(2e6, rel=0.01)


def test_a_loaders_saving_is_an_upper_bound_if_the_step_needs_the_cores_too():
    on_cpu = findings(Machine().run(lambda m: (m.load(9000), m.cpu("aten::mm", 9000))))
    on_gpu = findings(Machine().run(lambda m: (m.load(50_000), train(m))))
    assert "upper bound" in on_cpu["input_pipeline"]["advice"]
    assert "upper bound" not in on_gpu["input_pipeline"]["advice"]


def test_sending_less_on_busy_cores_may_also_speed_up_what_ran_beside_it():
    def program(m):
        m.events.append(span("gloo:all_reduce", m.now + 10, 14_000, tid=8))
        m.cpu("aten::mm", 9000)
        m.now += 5050

    trace = Machine().run(program).trace()
    trace.info.system_cpu_utilization = 0.99
    (found,) = explain(trace).tables[0]
    assert found["most_saving_ns"] > found["saving_ns"]
