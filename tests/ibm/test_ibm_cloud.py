"""Real devices, through the real client, against the loopback service."""

import logging
import pickle
import time
import traceback
from dataclasses import replace

import numpy as np
import pytest
from qiskit_ibm_runtime import QiskitRuntimeService
from qiskit_ibm_runtime.fake_provider import FakeMelbourneV2

from qkern import QSVC, FidelityKernel, get_backend
from qkern.backend import BudgetError, JobCancelledError, PermanentError, TransientError, UnknownBackendError
from qkern.feature_maps import ZZMap
from qkern.ir import Circuit, lower
from qkern.runtime import cancel_jobs, list_jobs
from qkern.testing import CHECKS
from qkern_ibm.cloud.account import Transport
from qkern_ibm.cloud.device import CloudDevice
from support.faults import Fate, Killed, RequestFault
from support.ibm_service import API, API_KEY, FREE, PAID

X = np.random.default_rng(0).uniform(0, 1.5, (4, 2))
DEVICE = "ibm:ibm_melbourne"


def kernel_on(backend=DEVICE, **options):
    defaults = {"shots": 200, "mitigation": None, "pack": False, "max_shots": 10**8}
    return FidelityKernel(ZZMap(reps=1), backend=backend, **defaults | options)


def in_small_jobs(name=DEVICE, **options):
    device = get_backend(name, **options)
    device.target = replace(device.target, limits=replace(device.target.limits, circuits_per_job=4))
    return device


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
    assert 2.5e-4 < target.seconds_per_shot < 3e-4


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
        service.scripted["POST /sessions"] = [400]
        kernel_on(in_small_jobs())(X)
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
        assert [job.request.get("session_id") for job in service.jobs.values()] == ["batch-0", None, "batch-1"]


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

    def test_a_job_that_is_slow_to_be_listed_is_not_sent_again(self, service, monkeypatch):
        monkeypatch.setattr(CloudDevice, "poll_seconds", 0.15)
        service.listing_lag, service.scripted["POST /jobs"] = 0.5, [RequestFault.DROP_AFTER]
        kernel_on()(X)
        assert len(service.jobs) == 1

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

    def test_an_outage_does_not_blame_the_key(self, service):
        service.scripted["POST /v3/resources/search"] = [503] * 99
        with pytest.raises(TransientError, match=r"could not reach IBM Cloud \(HTTP 503\)"):
            get_backend(DEVICE)

    def test_an_unknown_device_lists_the_known_ones(self, service):
        with pytest.raises(UnknownBackendError, match="ibm_manila, ibm_melbourne"):
            get_backend("ibm:ibm_melborne")

    def test_a_missing_account_says_how_to_save_one(self, service, monkeypatch):
        monkeypatch.delenv("QISKIT_IBM_TOKEN")
        with pytest.raises(PermanentError, match="save_account"):
            get_backend(DEVICE)

    def test_a_saved_account_is_chosen_by_name(self, service, ibm_server, monkeypatch):
        monkeypatch.delenv("QISKIT_IBM_TOKEN")
        QiskitRuntimeService.save_account(API_KEY, ibm_server.url + API, channel="ibm_quantum_platform", name="lab")
        assert get_backend(DEVICE, account="lab").target.paid
        with pytest.raises(PermanentError, match="named 'home'"):
            get_backend(DEVICE, account="home")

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
            get_backend(DEVICE, instance="gold")


class TestLaterProcesses:
    def test_least_busy_takes_the_shortest_queue_online_and_keeps_to_it(self, service):
        assert get_backend("ibm:least_busy").device_name == "ibm_melbourne"
        service.instances[FREE]["ibm_manila"] = 0
        assert get_backend("ibm:least_busy").device_name == "ibm_melbourne"
        service.offline = {"ibm_melbourne"}
        assert get_backend("ibm:least_busy").device_name == "ibm_manila"
        service.offline.add("ibm_manila")
        with pytest.raises(PermanentError, match="no IBM device is online"):
            get_backend("ibm:least_busy")

    @pytest.mark.parametrize("method", ["submit", "poll"])
    def test_least_busy_finds_its_jobs_on_the_device_of_an_earlier_run(self, service, method):
        interrupted(get_backend("ibm:least_busy"), method)
        service.offline = {"ibm_melbourne"}
        kernel_on("ibm:least_busy")(X)
        assert [job.request["backend"] for job in service.jobs.values()] == ["ibm_melbourne"]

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
            get_backend(DEVICE)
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
