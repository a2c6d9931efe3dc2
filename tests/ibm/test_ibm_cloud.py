"""Real devices, through the real client, against the loopback service."""

import json
import logging
import pickle
import re
import time
import traceback
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
from qiskit_ibm_runtime import Executor, QiskitRuntimeService
from qiskit_ibm_runtime.fake_provider import FakeMelbourneV2
from qiskit_ibm_runtime.quantum_program import QuantumProgram

from qkern import QSVC, FidelityKernel, expectations, get_backend, run
from qkern.backend import (
    BudgetError,
    JobCancelledError,
    PermanentError,
    TooLargeError,
    TransientError,
    UnknownBackendError,
)
from qkern.feature_maps import ZZMap
from qkern.ir import Circuit, Feature, gate, lower
from qkern.runtime import cancel_jobs, list_jobs
from qkern.testing import CHECKS
from qkern.testing.probe import frequencies, true_probabilities
from qkern_ibm.cloud.account import Transport, working_qubits
from qkern_ibm.cloud.device import CloudDevice
from qkern_ibm.cloud.executor import job_inputs
from support.dynamic import assert_drawn_from, chances, random_dynamic_circuit
from support.faults import Fate, Killed, RequestFault
from support.ibm_service import API, API_KEY, FREE, OPEN_PLAN_BATCH_SECONDS, PAID

X = np.random.default_rng(0).uniform(0, 1.5, (4, 2))
DEVICE = "ibm:ibm_melbourne"


def kernel_on(backend=DEVICE, **options):
    defaults = {"shots": 200, "twirl": False, "mitigation": None, "pack": False, "max_shots": 10**8}
    return FidelityKernel(ZZMap(reps=1), backend=backend, **defaults | options)


def in_small_jobs(name=DEVICE, **options):
    device = get_backend(name, **options)
    device.target = replace(device.target, limits=replace(device.target.limits, circuits_per_job=4))
    return device


def submitted(device, circuit=None, measured=(0,), rows=((),), shots=10):
    """The handle of one job, sent without the runner."""
    template, table = lower(circuit or Circuit(1).add("x", 0))
    return device.submit(device.compile(template, measured), table.evaluate(np.array(rows, float)), shots, "0" * 32)


def interrupted(device, method="poll"):
    """Start a run, and die once the first call of ``method`` has taken effect."""
    real = getattr(device, method)

    def die(*args):
        if method != "poll":
            real(*args)
        raise Killed

    setattr(device, method, die)
    with pytest.raises(Killed):
        kernel_on(device)(X)


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
def test_conformance(service, check):
    service.max_shots = 2000
    check(get_backend(DEVICE), max_shots=10**8)


@pytest.mark.parametrize(
    ("device", "pack"), [("ibm_melbourne", False), ("ibm_melbourne", True), ("ibm_brisbane", False)]
)
def test_a_kernel_comes_back_right_and_as_planned(service, device, pack):
    service.instances[FREE]["ibm_brisbane"] = 0
    kernel = kernel_on(f"ibm:{device}", shots=1000, pack=pack)
    plan = kernel.plan(X)
    assert not service.jobs
    np.testing.assert_allclose(kernel(X), FidelityKernel(ZZMap(reps=1))(X), atol=0.07)
    assert (plan.jobs, plan.shots) == (len(service.jobs), service.ledger.shots)
    assert (plan.entries_per_circuit > 1) == pack


def test_the_target_has_the_devices_asymmetric_readout_and_limits(service):
    service.max_shots = 8192
    target, reference = get_backend(DEVICE).target, FakeMelbourneV2().properties()
    for qubit, figures in target.qubit_calibration.items():
        flips = [reference.qubit_property(qubit, name)[0] for name in ("prob_meas1_prep0", "prob_meas0_prep1")]
        assert figures.readout == pytest.approx(flips)
    assert target.paid
    assert target.limits.shots_per_circuit == 8192
    assert target.seconds_per_shot == pytest.approx(0.35e-3)


def test_a_classifier_with_the_default_packing_and_mitigation(service):
    rows = np.random.default_rng(1).normal(0, 0.05, (6, 2)) + [[0.2], [1.2]] * 3
    model = QSVC(kernel=FidelityKernel(ZZMap(reps=1), backend=DEVICE, shots=200, max_shots=10**6)).fit(rows, [0, 1] * 3)
    assert model.predict(rows[:2] + 0.01).tolist() == [0, 1]
    assert model.kernel_.usage.shots == service.ledger.shots


def test_nothing_runs_without_a_budget(service):
    with pytest.raises(BudgetError, match="max_shots"):
        kernel_on(max_shots=None)(X)
    assert not service.jobs
    assert not service.batches


def test_a_job_is_one_plain_circuit_with_no_twirling_or_mitigation(service):
    kernel_on()(X)
    (job,) = service.jobs.values()
    params = job.request["params"]
    assert [item["item_type"] for item in params["quantum_program"]["items"]] == ["circuit"]
    assert params["options"]["init_qubits"]
    assert not params["options"]["experimental"]
    assert job.program.items[0].shape == (10,)


@pytest.mark.parametrize(("label", "qubits", "message"), [("cx", (0, 2), "edge"), ("h", (0,), "no h gate")])
def test_a_circuit_that_the_device_cannot_run_is_never_sent(service, label, qubits, message):
    with pytest.raises(PermanentError, match=message):
        get_backend(DEVICE).compile(lower(Circuit(3).add(label, *qubits))[0], (0,))


class TestBatches:
    def test_the_jobs_of_a_call_share_a_batch_which_is_closed(self, service):
        kernel_on(in_small_jobs())(X)
        assert [job.request["session_id"] for job in service.jobs.values()] == ["batch-0"] * 3
        assert [(batch["mode"], batch["accepting_jobs"]) for batch in service.batches.values()] == [("batch", False)]

    def test_a_plan_without_batches_gets_single_jobs(self, service):
        service.scripted["POST /sessions"] = [400] * 9
        kernel_on(in_small_jobs(), max_seconds=500)(X)
        assert ["session_id" in job.request for job in service.jobs.values()] == [False] * 3
        assert service.log.count("POST /sessions") == 1

    def test_they_can_be_turned_off(self, service):
        kernel_on(get_backend(DEVICE, batch=False))(X)
        assert not service.batches

    def test_a_batch_that_expires_is_replaced(self, service):
        def expire(reply):
            service.batches["batch-0"]["accepting_jobs"] = False
            return reply

        service.scripted["POST /jobs"] = [expire]
        kernel_on(in_small_jobs())(X)
        assert [job.request.get("session_id") for job in service.jobs.values()] == ["batch-0", "batch-1", "batch-1"]

    @pytest.mark.parametrize("timed_out", [True, False])
    def test_waiting_jobs_are_sent_again_only_if_the_batch_ran_out_of_time(self, service, timed_out):
        def close(reply):
            service.jobs["job-0"].polls = 9
            service.close_batch("batch-0", None if timed_out else 30)
            return reply

        service.scripted["POST /jobs"] = [close]
        with nullcontext() if timed_out else pytest.raises(JobCancelledError):
            kernel_on()(X)
        assert [job.request["session_id"] for job in service.jobs.values()] == ["batch-0", "batch-1"][: 1 + timed_out]


class TestTime:
    @pytest.mark.parametrize(("allowed", "limit"), [(7.9, 7), (0.2, 1), (1e6, 10_800), (np.inf, None)])
    def test_a_jobs_limit_is_rounded_down_and_its_batch_lives_as_long_as_it_may(self, service, allowed, limit):
        device = get_backend(DEVICE)
        device.allow_seconds(allowed, allowed)
        request = service.jobs[submitted(device)].request
        assert request.get("cost") == limit
        assert service.batches[request["session_id"]]["max_ttl"] == OPEN_PLAN_BATCH_SECONDS

    @pytest.mark.parametrize("slowdown", [1, 3])
    @pytest.mark.parametrize("open_device", [in_small_jobs, lambda: DEVICE], ids=["three jobs", "one job"])
    def test_the_suggested_budget_is_enough(self, service, slowdown, open_device):
        service.slowdown, service.usage_lag = slowdown, 2
        kernel = kernel_on(open_device(), shots=4000, max_shots=None)
        jobs = kernel.plan(X).jobs
        with pytest.raises(BudgetError) as refusal:
            kernel(X)
        budget = float(re.search(r"max_seconds=([\d.]+)", str(refusal.value))[1])
        kernel.set_params(max_seconds=budget)(X)
        assert [job.state["status"] for job in service.jobs.values()] == ["Completed"] * jobs
        assert slowdown * budget / 4 < service.billed_seconds <= budget

    @pytest.mark.parametrize("usage_lag", [0, 3])
    def test_the_plans_time_and_room_for_its_last_job_are_enough_at_the_documented_speed(self, service, usage_lag):
        service.usage_lag, kernel = usage_lag, kernel_on(in_small_jobs(), shots=2000, max_shots=None)
        plan = kernel.plan(rows := np.vstack([X, X[:1] + 1]))
        with pytest.raises(BudgetError, match="no room"):
            kernel.set_params(max_seconds=plan.qpu_seconds)(rows)
        assert not service.jobs
        kernel.set_params(max_seconds=plan.qpu_seconds * (1 + 2 / plan.jobs))(rows)
        assert len(service.jobs) == plan.jobs
        assert 0.9 * plan.qpu_seconds < service.billed_seconds <= plan.qpu_seconds

    @pytest.mark.parametrize("budget", [25, 34, 40])
    def test_no_job_is_lost_when_the_device_slows_down_after_its_first_bill(self, service, budget):
        """The plan is 21 s. Whatever is sent has a limit that holds at nearly three times its estimate."""

        def slow_down(reply):
            service.slowdown = 2.9
            return reply

        service.scripted["POST /jobs"] = [slow_down]
        kernel = kernel_on(in_small_jobs(), shots=4000, max_seconds=budget)
        with pytest.raises(BudgetError):
            kernel(X)
        assert bool(service.jobs) == (budget > 25)
        assert {job.state["status"] for job in service.jobs.values()} <= {"Completed"}
        assert service.billed_seconds <= budget

    def test_a_later_call_is_refused_if_its_job_would_have_a_tight_limit(self, service):
        kernel = kernel_on(shots=4000, max_seconds=60)
        kernel(X)
        service.slowdown = 1.2
        with pytest.raises(BudgetError, match="no room") as refusal:
            kernel.set_params(max_seconds=service.billed_seconds + kernel.plan(X + 1).qpu_seconds)(X + 1)
        kernel.set_params(max_seconds=float(re.search(r"add max_seconds=([\d.]+)", str(refusal.value))[1]))(X + 1)
        assert [job.state["status"] for job in service.jobs.values()] == ["Completed"] * 2

    @pytest.mark.parametrize("shots", [100, 4000])
    def test_a_budget_that_equals_the_plan_of_one_job_is_refused_before_it_can_lose_that_job(self, service, shots):
        service.slowdown, kernel = 2, kernel_on(shots=shots)
        with pytest.raises(BudgetError, match="no room") as refusal:
            kernel.set_params(max_seconds=kernel.plan(X).qpu_seconds)(X)
        assert not service.jobs
        kernel.set_params(max_seconds=float(re.search(r"add max_seconds=([\d.]+)", str(refusal.value))[1]))(X)
        assert [job.state["status"] for job in service.jobs.values()] == ["Completed"]

    @pytest.mark.parametrize("slowdown", [1, 3])
    def test_a_tight_budget_is_not_staked_on_one_job(self, service, slowdown):
        """The plan is one job of 17 s. Shorter jobs go first, and their bills show whether the rest fits."""
        service.slowdown, kernel = slowdown, kernel_on(shots=4000, max_seconds=40)
        with pytest.raises(BudgetError) if slowdown == 3 else nullcontext():
            kernel(X)
        assert [job.state["status"] for job in service.jobs.values()] == ["Completed"] * (1 if slowdown == 3 else 2)
        assert service.billed_seconds <= 40
        kernel.set_params(max_seconds=200)(X)
        assert service.ledger.shots == 40_000

    @pytest.mark.parametrize(("slowdown", "usage_lag"), [(1, 2), (3, 2), (3, np.inf), (8, 0), (30, 0), (30, np.inf)])
    def test_no_speed_and_no_late_bill_takes_calls_past_the_budget(self, service, slowdown, usage_lag):
        service.slowdown, service.usage_lag = slowdown, usage_lag
        kernel = kernel_on(in_small_jobs(), shots=2000, max_seconds=50)
        with pytest.raises(BudgetError, match="max_seconds"):
            [kernel(X + shift) for shift in range(9)]
        assert (25 if usage_lag < np.inf else 0) < service.billed_seconds <= 50

    def test_a_rehearsal_predicts_the_bill(self, service):
        real, rehearsed = (FidelityKernel(ZZMap(), backend=name).plan(X) for name in (DEVICE, "ibm:melbourne"))
        assert real.entries_per_circuit == rehearsed.entries_per_circuit > 1
        assert rehearsed.qpu_seconds == pytest.approx(real.qpu_seconds, rel=0.01)

    def test_billed_time_is_reported_once_it_is_final(self, service):
        device = get_backend(DEVICE)
        handle = submitted(device, shots=4000)
        service.usage_lag = 2
        status = device.poll(handle)
        assert (status.seconds, status.bill_pending, device.billed_seconds(handle)) == (None, True, None)
        assert device.billed_seconds(handle) == device.poll(handle).seconds == pytest.approx(3.4)
        assert not device.poll(handle).bill_pending

    def test_long_circuits_go_in_jobs_that_ibm_does_not_stop(self, service):
        template, _ = lower(Circuit(1).add("delay", 0, angle=0.01))
        shots = get_backend("ibm:ibm_manila").limits_for(template, (0,)).shots_per_job
        assert 3000 < 3 * shots * 0.01035 < 3 * 3600

    def test_a_snapshot_has_the_times_and_limits_of_its_device(self, service):
        service.instances[FREE]["ibm_miami"] = 0
        real, snapshot = get_backend("ibm:ibm_miami").target, get_backend("ibm:fake_miami").target
        for field in "gates", "limits", "seconds_per_shot", "seconds_per_job":
            assert getattr(real, field) == getattr(snapshot, field)
        assert (snapshot.snapshot, snapshot.paid, real.snapshot, real.seconds_per_job) == (True, False, False, 2)
        assert real.seconds_per_shot == pytest.approx(0.0041)


class TestDryRun:
    def test_each_circuit_goes_to_the_mock_once(self, service):
        service.mocks = True
        kernel_on(in_small_jobs())(X)
        assert [request["backend"] for request in service.dry_runs.values()] == ["mock_melbourne"]
        kernel_on(get_backend(DEVICE, dry_run=False))(X + 1)
        assert len(service.dry_runs) == 1

    def test_a_failure_stops_the_call_before_anything_is_paid(self, service):
        service.mocks, service.dry_run_state = True, {"status": "Failed", "reason": "Invalid delay"}
        with pytest.raises(PermanentError, match=r"dry run .* Invalid delay"):
            kernel_on()(X)
        assert not service.jobs

    @pytest.mark.parametrize(("refusals", "status"), [([403], "Completed"), ([], "Queued")])
    def test_a_mock_that_is_closed_or_slow_holds_nothing_up(self, service, refusals, status):
        service.mocks, service.dry_run_state, service.scripted["POST /jobs"] = True, {"status": status}, refusals
        kernel_on()(X)
        assert len(service.jobs) == 1


class TestPrograms:
    def test_mitigated_expectations_with_fractional_gates(self, service):
        service.instances[FREE]["ibm_kingston"] = 0
        job = ZZMap(reps=3).circuit(2), ["Z0", "Y0 X1"], X[:2]
        found = expectations(*job, backend="ibm:ibm_kingston", shots=4000, pack=False, max_seconds=60)
        np.testing.assert_allclose(found.values, expectations(*job).values, atol=0.08)
        assert "rzz" in service.jobs["job-0"].program.items[0].circuit.count_ops()

    def test_delays_go_on_the_timing_grid(self, service):
        circuit = Circuit(2).add("delay", 0, angle=1e-7).add("barrier", 0, 1).add("delay", 1, angle=5e-9).add("x", 0)
        (item,) = service.jobs[submitted(get_backend("ibm:ibm_manila"), circuit)].program.items
        # 100 ns are 450 periods, on a grid of 16. The other delay is under the least length of 64.
        sent = [(step.name, step.params) for step in item.circuit.data]
        assert sent == [("delay", [448]), ("barrier", []), ("x", []), ("measure", [])]

    @pytest.mark.parametrize("has_rzz", [True, False])
    def test_a_zz_rotation_of_any_angle_runs_on_any_edge(self, service, has_rzz):
        service.instances[FREE]["ibm_fez"] = 0
        device, rows = get_backend("ibm:ibm_fez"), np.array([[-4.0], [-2.0], [-0.7], [np.pi / 2], [2.0], [4.0]])
        pair = min(edge for edge in device.target.edges if (edge in device.calibration.rzz_edges) == has_rzz)
        turns = [gate("rx", 0, angle=1.0), gate("rx", 1, angle=2.0), gate("rz", 0, angle=0.6)]
        circuit = Circuit(
            2, [*turns, gate("rzz", 0, 1, angle=Feature(0)), *turns, gate("rzz", 0, 1, angle=-2.2), *turns]
        )
        handle = submitted(device, Circuit(156, [circuit.on(pair)]), pair, rows, 5000)
        found = frequencies(device.poll(handle).counts)
        np.testing.assert_allclose(found, true_probabilities(circuit, (0, 1), rows), atol=0.03)
        assert service.jobs[handle].program.items[0].circuit.num_nonlocal_gates() == (2 if has_rzz else 4)
        assert "rzz" not in get_backend("ibm:ibm_fez", use_fractional_gates=False).target.gates

    def test_a_job_of_many_angles_stays_under_the_size_limit(self, service):
        device = get_backend(DEVICE)
        template, _ = lower(Circuit(1, [gate("rz", 0, angle=Feature(k)) for k in range(2000)]))
        rows = device.limits_for(template, (0,)).circuits_per_job
        inputs = job_inputs(device.compile(template, (0,)), np.random.default_rng(0).normal(size=(100, 2000)), 1)
        assert 30e6 < len(json.dumps(inputs)) * rows / 100 < 64e6


class TestDynamicCircuits:
    @staticmethod
    def unconditioned_measurements(seed):
        gates = random_dynamic_circuit(3, 12, seed).gates()
        steps = [replace(step, condition=None) if step.is_measurement_or_reset else step for step in gates]
        return Circuit(3, [*steps, *(gate("measure", qubit, bit=3 + qubit) for qubit in range(3))])

    @pytest.mark.parametrize(("device", "seed"), [("ibm_kingston", 1), ("ibm_brisbane", 0)])
    def test_they_run_natively(self, service, device, seed):
        service.instances[FREE][device], circuit = 0, self.unconditioned_measurements(seed)
        counts = run(circuit, backend=f"ibm:{device}", shots=1000, max_seconds=60)[0]
        assert_drawn_from(counts, chances(circuit.gates(), 3, 6))
        (job,) = service.jobs.values()
        assert job.program.items[0].circuit.count_ops()["if_else"]

    def test_angles_are_bound_inside_a_branch_and_bits_that_are_not_results_are_left_out(self, service):
        service.instances[FREE]["ibm_fez"] = 0
        steps = [gate("x", 0), gate("measure", 0, bit=0), gate("reset", 0)]
        circuit = Circuit(2, [*steps, gate("rx", 1, angle=Feature(0), condition={0: 1})])
        counts = run(circuit, [[0.0], [np.pi]], measure=[1, 0], backend="ibm:ibm_fez", shots=10, max_seconds=60)
        assert [counts[0], counts[1]] == [{"00": 10}, {"10": 10}]

    def test_a_snapshot_runs_them_with_its_readout_errors(self):
        steps = [gate("x", 0), gate("measure", 0, bit=0), gate("reset", 0), gate("x", 1, condition={0: 1})]
        circuit = Circuit(2, [*steps, gate("measure", 1, bit=1), gate("measure", 0, bit=2)])
        counts = run(circuit, backend="ibm:fake_fez", shots=20_000, random_state=0)[0]
        assert 0.9 < counts["110"] / 20_000 < 0.999
        assert counts["000"] > 10 * counts.get("010", 0)

    def test_a_conditioned_measurement_is_refused_before_it_is_sent(self, service):
        service.instances[FREE]["ibm_fez"] = 0
        circuit = Circuit(2, [gate("h", 0), gate("measure", 0, bit=0), gate("measure", 1, bit=1, condition={0: 1})])
        with pytest.raises(PermanentError, match="cannot make a measure depend"):
            run(circuit, backend="ibm:ibm_fez", max_seconds=60)
        assert not service.jobs


class TestFaults:
    @pytest.mark.parametrize("fault", [*RequestFault, 500, 504, 522, lambda _: "<html>", lambda _: {}])
    def test_a_troubled_submission_makes_one_job(self, service, fault):
        service.scripted["POST /jobs"] = [fault]
        kernel_on()(X)
        assert len(service.jobs) == 1

    def test_the_sdk_does_not_repeat_a_submission_by_itself(self, service):
        service.scripted["POST /jobs"] = [RequestFault.ERROR_AFTER] * 6
        kernel_on()(X)
        assert service.log.count("POST /jobs") == 1

    def test_the_sdks_public_interface_does_repeat_it(self, service):
        """This is why jobs go through the SDK's low-level client. When this fails, they need not."""
        service.scripted["POST /jobs"] = [RequestFault.ERROR_AFTER]
        program = QuantumProgram(10)
        program.append_circuit_item(
            get_backend(DEVICE).compile(lower(Circuit(1).add("x", 0))[0], (0,)).circuit, np.empty((1, 0))
        )
        executor = Executor(QiskitRuntimeService().backend("ibm_melbourne"))
        executor.options.environment.job_tags = ["one job"]
        executor.run(program)
        assert len(service.jobs) == 2

    def test_an_unknown_result_schema_says_what_to_upgrade(self, service):
        service.scripted["GET /jobs/ID/results"] = [lambda text: text.replace('"v2.0"', '"v9.0"')]
        with pytest.raises(PermanentError, match=r"v9\.0.*pip install -U .*qiskit-ibm-runtime"):
            kernel_on()(X)
        assert kernel_on().estimate(X).shots.min() == 200
        assert len(service.jobs) == 1

    def test_a_job_that_is_slow_to_be_listed_is_not_sent_again(self, service, monkeypatch):
        monkeypatch.setattr(CloudDevice, "poll_seconds", 0.15)
        service.listing_lag, service.scripted["POST /jobs"] = 0.5, [RequestFault.DROP_AFTER]
        kernel_on()(X)
        assert len(service.jobs) == 1

    @pytest.mark.parametrize("first_has_run", [False, True])
    def test_a_job_that_is_listed_only_after_it_was_resent_runs_once(self, service, first_has_run):
        device, service.listing_lag = get_backend(DEVICE), 1e9
        service.scripted["POST /jobs"] = [RequestFault.DROP_AFTER]
        with pytest.raises(Exception, match=r"(?i)connection"):
            submitted(device)
        assert device.find("0" * 32) is None
        handle = submitted(device)
        first, second = service.jobs.values()
        first.listed_from, first.polls, second.polls = 0, 0 if first_has_run else 5, 5
        restarted = get_backend(DEVICE)
        while (status := restarted.poll(handle)).state == "pending":
            pass
        assert (status.counts[0], second.state["status"]) == ({"1": 10}, "Cancelled")
        assert status.seconds == service.billed_seconds == first.seconds

    @pytest.mark.parametrize("late", [0, 1])
    def test_a_resent_job_whose_copies_both_ran_is_billed_for_both(self, service, late):
        device, service.listing_lag = get_backend(DEVICE), 1e9
        service.scripted["POST /jobs"] = [RequestFault.DROP_AFTER]
        with pytest.raises(Exception, match=r"(?i)connection"):
            submitted(device, shots=4000)
        handle = submitted(device, shots=4000)
        for job in service.jobs.values():
            job.listed_from = job.polls = 0
        service.jobs[f"job-{late}"].usage_requests = -1
        status = device.poll(handle)
        assert (status.counts[0], status.seconds, status.bill_pending) == ({"1": 4000}, None, True)
        assert device.billed_seconds(handle) == device.poll(handle).seconds == pytest.approx(2 * 3.4)

    def test_cancelling_a_resent_job_cancels_both_copies(self, service):
        device = get_backend(DEVICE)
        service.scripted["POST /jobs"] = [RequestFault.DROP_AFTER]
        with pytest.raises(Exception, match=r"(?i)connection"):
            submitted(device)
        handle = submitted(device)
        for job in service.jobs.values():
            job.polls = 9
        device.cancel(handle)
        assert [job.state["status"] for job in service.jobs.values()] == ["Cancelled"] * 2

    @pytest.mark.parametrize("route", ["GET /backends", "GET /jobs/ID"])
    def test_a_silent_server_is_given_up_on(self, service, monkeypatch, route):
        monkeypatch.setattr(Transport, "seconds", (5.0, 0.3))
        service.scripted[route] = [lambda reply: time.sleep(3) or reply]
        kernel_on()(X)
        assert service.log.count(route) >= 2

    def test_an_empty_result_is_fetched_again(self, service):
        service.scripted["GET /jobs/ID/results"] = [lambda _: "", lambda text: text[:50]]
        assert kernel_on().estimate(X).shots.min() == 200
        assert len(service.jobs) == 1

    @pytest.mark.parametrize("status", [400, 401, 403, 409])
    def test_a_refusal_stops_the_run(self, service, status):
        service.scripted["POST /jobs"] = [status] * 9
        with pytest.raises(PermanentError, match=str(status)):
            kernel_on(get_backend(DEVICE, batch=False))(X)
        assert service.log.count("POST /jobs") == 1

    def test_a_job_that_fails_for_its_content_is_not_paid_for_again(self, service):
        service.fates = [{"status": "Failed", "reason": "Error in the validation process", "reason_code": 1002}]
        with pytest.raises(PermanentError, match=r"validation process \(error code 1002\)"):
            kernel_on()(X)
        assert len(service.jobs) == 1

    def test_a_job_that_ran_too_long_is_split(self, service):
        service.fates = [{"status": "Cancelled", "reason": "RAN TOO LONG", "reason_code": 1305}]
        kernel_on()(X)
        assert [job.program.items[0].size() for job in service.jobs.values()] == [10, 5, 5]

    def test_the_shots_of_a_partly_failed_job_are_kept(self, service):
        service.fates = [Fate.PARTIAL]
        kernel_on()(X)
        assert [job.program.shots for job in service.jobs.values()] == [200, 100]

    def test_a_cancelled_job_stops_the_run(self, service):
        service.fates = [Fate.CANCELLED]
        with pytest.raises(JobCancelledError):
            kernel_on()(X)

    def test_an_instance_with_no_time_left_is_reported(self, service):
        service.out_of_time = True
        with pytest.warns(UserWarning, match="used up its QPU time"):
            kernel_on()(X)


class TestOpening:
    ROUTES = ("POST /identity/token", "POST /v3/resources/search", "GET /backends")

    @pytest.mark.parametrize("route", [*ROUTES, "GET /backends/ibm_melbourne/configuration"])
    def test_passing_faults_are_retried(self, service, route):
        service.scripted[route] = [503, 429, RequestFault.DROP_BEFORE]
        assert get_backend(DEVICE).target.num_qubits == 15

    @pytest.mark.parametrize("name", ["ibm_melbourne", "least_busy"])
    def test_opening_needs_no_account_and_makes_no_request(self, service, monkeypatch, name):
        monkeypatch.delenv("QISKIT_IBM_TOKEN")
        device = pickle.loads(pickle.dumps(get_backend(f"ibm:{name}")))
        assert (device.identity(), device.noisy, service.log) == (["ibm", name], True, [])

    def test_a_job_is_collected_after_its_device_is_retired(self, service):
        handle = submitted(get_backend(DEVICE))
        del service.instances[FREE]["ibm_melbourne"]
        assert get_backend(DEVICE).find("0" * 32) == handle
        assert get_backend(DEVICE).poll(handle).counts[0] == {"1": 10}

    def test_an_outage_does_not_blame_the_key(self, service):
        service.scripted["POST /v3/resources/search"] = [503] * 99
        with pytest.raises(TransientError, match=r"could not reach IBM Cloud \(HTTP 503\)"):
            _ = get_backend(DEVICE).target

    def test_an_unknown_device_lists_the_known_ones(self, service):
        with pytest.raises(UnknownBackendError, match="ibm_manila, ibm_melbourne"):
            _ = get_backend("ibm:ibm_melborne").target

    def test_a_missing_account_says_how_to_save_one(self, service, monkeypatch):
        monkeypatch.delenv("QISKIT_IBM_TOKEN")
        with pytest.raises(PermanentError, match="save_account"):
            _ = get_backend(DEVICE).target

    def test_a_saved_account_is_chosen_by_name(self, service, ibm_server, monkeypatch):
        monkeypatch.delenv("QISKIT_IBM_TOKEN")
        QiskitRuntimeService.save_account(API_KEY, ibm_server.url + API, channel="ibm_quantum_platform", name="lab")
        assert get_backend(DEVICE, account="lab").target.paid
        with pytest.raises(PermanentError, match="named 'home'"):
            _ = get_backend(DEVICE, account="home").target

    @pytest.mark.parametrize("route", ["GET /backends", "GET /catalog/free"])
    def test_a_fault_never_moves_work_from_a_free_instance_to_a_paid_one(self, service, route):
        service.instances[PAID] = service.instances[FREE]
        service.scripted[route] = [503, 503]
        kernel_on()(X)
        assert {job.instance for job in service.jobs.values()} == {FREE}

    def test_an_instance_is_chosen_by_name(self, service):
        service.instances[PAID] = service.instances[FREE]
        kernel_on(get_backend(DEVICE, instance="paid"))(X)
        assert {job.instance for job in service.jobs.values()} == {PAID}
        with pytest.raises(PermanentError, match="gold"):
            _ = get_backend(DEVICE, instance="gold").target


class TestLaterProcesses:
    @pytest.mark.parametrize(("shots", "name"), [(1000, "ibm_miami"), (1_000_000, "ibm_manila")])
    def test_least_busy_goes_by_the_time_to_finish(self, service, shots, name):
        """Miami's queue is empty, but each of its shots takes 16 times as long."""
        service.instances[FREE] = {"ibm_miami": 0, "ibm_manila": 9}
        device = get_backend("ibm:least_busy")
        device.select(shots, None)
        assert device.device_name == name

    def test_least_busy_passes_over_a_device_that_is_too_narrow(self, service):
        service.instances[FREE] = {"ibm_manila": 0, "ibm_melbourne": 9}
        kernel = kernel_on(get_backend("ibm:least_busy"))
        for width in 2, 6:
            kernel(np.full((1, width), 0.1), np.full((1, width), 0.2))
        assert [job.request["backend"] for job in service.jobs.values()] == ["ibm_manila", "ibm_melbourne"]
        with pytest.raises(TooLargeError, match=r"16 qubits, but .* has 15"):
            run(Circuit(16, [gate("cx", q, q + 1) for q in range(15)]), backend="ibm:least_busy", max_shots=10**6)

    def test_least_busy_counts_only_qubits_that_work(self, service):
        """Both have 156 qubits, of which some are dead."""
        service.instances[FREE] = {"ibm_kingston": 0, "ibm_fez": 9}
        kingston, fez = (working_qubits(get_backend(f"ibm:{name}").target) for name in ("kingston", "fez"))
        assert kingston < fez < 156
        for width, name in (kingston, "ibm_kingston"), (kingston + 1, "ibm_fez"):
            device = get_backend("ibm:least_busy")
            device.expect_qubits(width)
            assert device.device_name == name

    def test_fractional_gates_that_are_asked_for_or_refused_have_counts_of_their_own(self):
        identities = [get_backend("ibm:ibm_fez", use_fractional_gates=use).identity() for use in (None, True, False)]
        assert len(set(map(repr, identities))) == 3

    def test_work_that_an_earlier_release_kept_with_its_fractional_setting_is_not_paid_again(
        self, service, monkeypatch
    ):
        def matrix(use):
            return kernel_on(get_backend(DEVICE, use_fractional_gates=use))(X)

        with monkeypatch.context() as released:
            released.setattr(CloudDevice, "identity", lambda _: ["ibm", "ibm_melbourne"])
            first = matrix(False)
        assert np.array_equal(matrix(False), first)
        assert len(service.jobs) == 1
        matrix(True)
        assert len(service.jobs) == 2

    def test_least_busy_returns_to_the_device_of_an_earlier_job(self, service):
        handle, device = submitted(get_backend("ibm:ibm_manila")), get_backend("ibm:least_busy")
        assert device.target.num_qubits == 15
        service.offline = {"ibm_manila"}
        device.select(1000, handle)
        assert (device.device_name, device.target.num_qubits) == ("ibm_manila", 5)
        del service.instances[FREE]["ibm_manila"]
        with pytest.raises(PermanentError, match=r"no device 'ibm_manila'.*new trial"):
            get_backend("ibm:least_busy").select(1000, handle)

    def test_least_busy_takes_the_shortest_queue_online_and_keeps_to_it(self, service):
        assert get_backend("ibm:least_busy").device_name == "ibm_melbourne"
        service.instances[FREE]["ibm_manila"] = 0
        assert get_backend("ibm:least_busy").device_name == "ibm_melbourne"
        service.offline = {"ibm_melbourne"}
        assert get_backend("ibm:least_busy").device_name == "ibm_manila"
        service.offline.add("ibm_manila")
        with pytest.raises(PermanentError, match="no IBM device is online"):
            _ = get_backend("ibm:least_busy").target

    @pytest.mark.parametrize("method", ["submit", "poll"])
    def test_least_busy_finds_its_jobs_on_the_device_of_an_earlier_run(self, service, method):
        interrupted(get_backend("ibm:least_busy"), method)
        service.offline = {"ibm_melbourne"}
        kernel_on("ibm:least_busy")(X)
        assert [job.request["backend"] for job in service.jobs.values()] == ["ibm_melbourne"]

    @pytest.mark.parametrize("method", ["submit", "poll"])
    def test_least_busy_keeps_a_matrix_on_one_device(self, service, monkeypatch, method):
        device = in_small_jobs("ibm:least_busy")
        device.target = replace(device.target, limits=replace(device.target.limits, queued_jobs=1))
        interrupted(device, method)
        monkeypatch.setattr(CloudDevice, "_least_busy", {})
        service.instances[FREE]["ibm_manila"] = 0
        kernel_on("ibm:least_busy")(X)
        assert [job.request["backend"] for job in service.jobs.values()] == ["ibm_melbourne"] * 2

    @pytest.mark.parametrize("name", [DEVICE, "ibm:least_busy"])
    def test_journalled_results_need_no_account_and_no_service(self, service, monkeypatch, name):
        options = {"twirl": "auto", "mitigation": "auto", "pack": "auto"}
        found = kernel_on(name, **options)(X[:3])
        np.testing.assert_allclose(found, FidelityKernel(ZZMap(reps=1))(X[:3]), atol=0.15)
        monkeypatch.delenv("QISKIT_IBM_TOKEN")
        service.log.clear()
        np.testing.assert_array_equal(kernel_on(name, **options)(X[:3]), found)
        assert (kernel_on(name, **options).plan(X[:3]).circuits, service.log) == (0, [])

    def test_least_busy_moves_a_job_that_never_arrived_to_its_new_device(self, service):
        device = get_backend("ibm:least_busy")
        device._post = lambda *_: None
        interrupted(device, "submit")
        service.offline = {"ibm_melbourne"}
        kernel_on("ibm:least_busy")(X)
        assert [job.request["backend"] for job in service.jobs.values()] == ["ibm_manila"]

    @pytest.mark.parametrize("method", ["submit", "poll"])
    def test_jobs_are_found_in_another_instance(self, service, method):
        service.instances[PAID] = service.instances[FREE]
        interrupted(get_backend(DEVICE, instance="paid"), method)
        kernel_on()(X)
        assert len(service.jobs) == 1

    def test_queued_jobs_can_be_cancelled_from_the_journal(self, service):
        interrupted(in_small_jobs())
        service.jobs["job-1"].polls = service.jobs["job-2"].polls = 99
        cancel_jobs()
        assert [job.state for job in list_jobs()] == ["done", "cancelled", "cancelled"]


class TestCredentials:
    def test_a_key_is_not_an_option(self, service):
        with pytest.raises(TypeError, match="save_account") as caught:
            get_backend(DEVICE, token=API_KEY)
        assert API_KEY not in str(caught.value)

    def test_a_wrong_key_is_named_but_not_shown(self, service, monkeypatch):
        monkeypatch.setenv("QISKIT_IBM_TOKEN", wrong := API_KEY[::-1])
        with pytest.raises(PermanentError, match="API key") as caught:
            _ = get_backend(DEVICE).target
        assert wrong not in "".join(traceback.format_exception(caught.value))

    def test_none_reaches_an_error_a_log_a_pickle_or_the_journal(self, service, caplog, default_journal):
        caplog.set_level(logging.DEBUG, "qkern")
        service.scripted = {"POST /jobs": [503, 429], "POST /sessions": [403], "GET /jobs/ID": [500, 403]}
        kernel = kernel_on(get_backend(DEVICE))
        with pytest.raises(PermanentError, match="<hidden>") as caught:
            kernel(X)
        assert caught.value.__context__ is None
        service.jobs["job-0"].state = {"status": "Failed", "reason": f"bad key {API_KEY}"}
        service.jobs["job-0"].result = ""
        with pytest.raises(PermanentError, match="bad key") as failed:
            kernel(X)
        text = caplog.text + repr(kernel) + "".join(traceback.format_exception(caught.value)) + str(failed.value)
        files = b"".join(path.read_bytes() for path in default_journal.parent.glob("default-journal*"))
        for secret in API_KEY, service.access_token:
            assert secret.encode() not in text.encode() + pickle.dumps(kernel) + files
