"""Any provider's BackendV2: gate sets, wiring, budgets, resuming, identities and credentials."""

import pickle
import shutil
import traceback
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from qiskit.circuit.library import RXGate, efficient_su2
from qiskit.providers import JobStatus
from qiskit.providers.basic_provider import BasicSimulator
from qiskit.quantum_info import Statevector
from sklearn.base import clone

import qkern
from qkern import Circuit, FidelityKernel, get_backend
from qkern.backend import BudgetError, JobCancelledError, PermanentError, QueuedDevice
from qkern.feature_maps import ZZMap
from qkern.testing import CHECKS
from qkern_qiskit.provider import ProviderQueue
from support.qiskit_providers import Device, Queue, ion_gates, target_of

X = np.random.default_rng(0).uniform(0, 1.5, (3, 3))
EXACT = FidelityKernel(ZZMap())(X)
BELL = Circuit(2).add("h", 0).add("cx", 0, 1)
SECRET = "hunter2"
GATE_SETS = [
    "r cz",
    "r rz rxx",
    "rx ry rz rzz",
    "gpi gpi2 ms",
    "gpi gpi2 zz",
    "rx ry rxx",
    "r rxx",
    "u cx",
    "u1 u2 u3 cx",
    "rz sx ecr",
    "rz sx x rzz",
    "rz ry cp",
    "rz rx iswap",
]


@pytest.fixture(autouse=True)
def _quick_polls(monkeypatch):
    monkeypatch.setattr(ProviderQueue, "poll_seconds", 0.0)


def sent(device):
    return [circuit for job in device.jobs.values() for circuit in job.circuits]


@pytest.mark.parametrize("wired", [False, True], ids=["all pairs", "line"])
@pytest.mark.parametrize("gates", GATE_SETS)
def test_every_gate_set_gives_qiskits_distribution(gates, wired):
    circuit, device = efficient_su2(3, reps=1, entanglement="circular"), Device(target_of(gates.split(), wired))
    circuit.rzz(3 * circuit.parameters[0], 0, 1)
    circuit.rxx(-2 * circuit.parameters[1], 1, 2)
    circuit.h(1)
    rows, shots = np.random.default_rng(0).uniform(-3, 3, (4, 12)), 10**6
    counts = qkern.run(circuit, rows, backend=device, shots=shots, max_shots=4 * shots, twirl=False)
    for index, row in enumerate(rows):
        found = [counts[index].get(f"{outcome:03b}"[::-1], 0) / shots for outcome in range(8)]
        np.testing.assert_allclose(found, Statevector(circuit.assign_parameters(row)).probabilities(), atol=0.003)
    for step in (step for circuit in sent(device) for step in circuit.data):
        if most := {"rzz": np.pi / 2, "rxx": np.pi / 2, "zz": 0.25, "ms": 0.25}.get(step.name):
            assert 0 <= step.params[-1] <= most


@pytest.mark.parametrize("gates", ["r cz", "gpi gpi2 ms"])
def test_a_twirled_and_mitigated_kernel(gates):
    kernel = FidelityKernel(ZZMap(reps=1), backend=Device(target_of(gates.split())), shots=4096, max_shots=10**6)
    np.testing.assert_allclose(kernel(X[:2, :2]), FidelityKernel(ZZMap(reps=1))(X[:2, :2]), atol=0.04)


@pytest.mark.parametrize(("gates", "pulses"), [("r cz", 3), ("gpi gpi2 zz", 3), ("r rz rxx", 3)])
def test_z_rotations_cost_no_pulses(gates, pulses):
    qkern.run(BELL, backend=(device := Device(target_of(gates.split()))), max_shots=1024, twirl=False)
    (circuit,) = sent(device)
    assert sum(circuit.count_ops().get(name, 0) for name in ("r", "gpi", "gpi2")) <= pulses
    assert circuit.num_nonlocal_gates() == 1


def test_the_wiring_and_the_calibration_place_the_circuit():
    backend = get_backend("qiskit", backend=Device(target_of(["r", "cz"], wired=True)))
    assert backend.target.edges == {(0, 1), (1, 0), (1, 2), (2, 1), (2, 3), (3, 2)}
    assert backend.target.edge_calibration[2, 3].gate_error == 2e-3
    assert qkern.plan(BELL, backend=backend).qubits == (2, 3)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (target_of(["x", "cx"]), "the gates cx, measure, x cannot rotate a qubit by any angle"),
        (target_of(["h", "t", "cx"]), "cannot rotate"),
        (target_of(["ry", "cx"]), "cannot write the circuit in the gates cx, measure, ry"),
        (target_of(["r", "swap"]), "has no gate that entangles"),
        (target_of(["gpi", "gpi2", "zz"], gates={"zz": ion_gates(unit=1)["zz"]}), "zz gate is not IonQ's"),
        (target_of(["rx", "rz", "cz"], gates={"rx": RXGate(np.pi / 2)}), "rx gate takes only some angles"),
    ],
)
def test_a_gate_set_that_cannot_be_used_is_refused_before_any_job(target, message):
    with pytest.raises(PermanentError, match=message):
        qkern.run(BELL.add("ry", 0, angle=0.3), backend=(device := Device(target)), max_shots=1024)
    assert not device.jobs


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
def test_conformance(check):
    check(get_backend("qiskit", backend=BasicSimulator()))


def test_only_qiskits_simulators_are_free_and_noiseless_unless_told():
    assert not get_backend("qiskit", backend=BasicSimulator()).target.noisy
    assert get_backend("qiskit", backend=Device()).target.noisy
    with pytest.raises(BudgetError, match="qiskit:qpu is a paid device"):
        qkern.run(BELL, backend=Device())
    assert qkern.run(BELL, backend=get_backend("qiskit", backend=Queue(), paid=False))[0].keys() == {"00", "11"}


def test_shots_are_split_to_the_providers_limit():
    device = Device()
    device.MAX_SHOTS = 200
    assert qkern.run(BELL, backend=device, shots=500, max_shots=500, twirl=False).shots.tolist() == [500]
    assert max(sum(row.values()) for job in device.jobs.values() for row in job.rows) <= 200


class TestQueue:
    @staticmethod
    def run(device, **options):
        return qkern.run(BELL.add("x", 0), backend=device, shots=100, **{"max_shots": 100, "twirl": False} | options)[0]

    def test_an_interrupted_call_collects_its_job_by_id(self, monkeypatch):
        monkeypatch.setattr(Queue, "job_state", KeyboardInterrupt())
        with pytest.raises(KeyboardInterrupt):
            self.run(first := Queue())
        (job,) = first.jobs.values()
        job.state = JobStatus.DONE
        assert self.run(Queue(jobs=first.jobs)) == {"10": job.rows[0]["0x1"], "01": job.rows[0]["0x2"]}
        assert len(first.jobs) == 1

    def test_polls_outlast_a_network_fault(self, monkeypatch):
        states = iter([JobStatus.QUEUED, ConnectionError(), JobStatus.RUNNING, JobStatus.DONE])

        def status(_):
            if isinstance(state := next(states), Exception):
                raise state
            return state

        monkeypatch.setattr("support.qiskit_providers.Job.status", status)
        assert sum(self.run(device := Queue()).values()) == 100
        assert len(device.jobs) == 1

    @pytest.mark.parametrize(("state", "error"), [("ERROR", PermanentError), ("CANCELLED", JobCancelledError)])
    def test_a_job_that_ends_badly_is_not_resent(self, state, error, monkeypatch):
        monkeypatch.setattr(Queue, "job_state", JobStatus[state])
        with pytest.raises(error, match="job-0"):
            self.run(device := Queue())
        assert len(device.jobs) == 1

    def test_a_job_whose_reply_is_lost_is_not_resent_and_counts_as_spent(self, tmp_path):
        class Silent(Queue):
            def run(self, circuits, shots):
                super().run(circuits, shots)
                raise TimeoutError

        with pytest.raises(PermanentError, match="the provider may have it"):
            self.run(device := Silent(), journal=tmp_path / "run.qkj")
        with pytest.raises(BudgetError):
            self.run(device, journal=tmp_path / "run.qkj")
        assert len(device.jobs) == 1

    def test_only_an_open_job_is_cancelled(self, monkeypatch):
        backend = get_backend("qiskit", backend=(device := Queue()))
        assert isinstance(backend, QueuedDevice)
        program = backend.compile(qkern.ir.lower(Circuit(1).add("x", 0))[0], (0,))
        handles = [backend.submit(program, np.empty((1, 0)), 5, key) for key in "ab"]
        device.jobs["job-1"].state = JobStatus.QUEUED
        for handle in handles:
            backend.cancel(handle)
        assert [backend.poll(handle).state for handle in handles] == ["done", "cancelled"]


def identity(attributes=(), **options):
    device = Device(**options)
    vars(device).update(attributes)
    return str(get_backend("qiskit", backend=device).identity())


class TestIdentity:
    def test_it_is_that_of_released_journals(self):
        assert identity() == "['ibm object', 'qpu', None]"
        assert "0de823b96164cf8ad105fbf34e37ad4e" in identity(machine="large")

    def test_credentials_labels_and_records_of_work_are_left_out(self):
        assert identity() == identity(api_token=SECRET, shots=5, job_name="Monday")
        assert identity() == identity({"_api_key": SECRET, "num_calls": 3, "client": SimpleNamespace(session=1)})
        assert identity(job_settings={"token": "a", "level": 1}) == identity(job_settings={"token": "b", "level": 1})

    def test_a_credential_in_a_server_address_is_left_out(self):
        urls = "https://a.test/qpu", f"https://me:{SECRET}@a.test/qpu?token={SECRET}"
        assert len({identity({"client": SimpleNamespace(url=url, last_url=url[-9:])}) for url in urls}) == 1

    @pytest.mark.parametrize("kind", [Device, Queue])
    @pytest.mark.parametrize("site", [None, "north"])
    def test_work_in_a_format_2_journal_is_not_paid_for_again(self, kind, site, tmp_path):
        """The file holds the kernel's 64 shots an entry on ``Device(machine="large")``, which were not packed."""
        path = shutil.copy(Path(__file__).parents[1] / "core" / "data" / "format-2-provider.qkj", tmp_path)
        device = kind(machine="large")
        device.site, backend = site, get_backend("qiskit", backend=device)
        kernel = FidelityKernel(ZZMap(), backend=backend, shots=64, mitigation=None, journal=path, max_shots=10**6)
        if site:
            with pytest.raises(PermanentError, match="owns_former_results"):
                kernel(X)
            backend.owns_former_results = True
        stored = np.array([2, 8, 23]) / 64
        assert kernel(X)[np.triu_indices(3, 1)] == pytest.approx(stored)
        assert (kernel.usage.reused_entries, kernel.usage.shots) == (3, 3 * 64)  # only the diagonal is new
        plan = kernel.set_params(mitigation="auto").plan(X)
        assert plan.shots == plan.mitigation_shots
        assert kernel(X) == pytest.approx(EXACT, abs=0.2)

    def test_every_other_option_and_plain_attribute_tells_devices_apart(self):
        options = [{}, {"initial_state": [0, 1]}, {"initial_state": [1, 0]}, {"job_settings": {"debias": True}}]
        options += [{"machine": SimpleNamespace(url=url)} for url in "ab"]
        attributes = [{"_site": "A"}, {"_site": "B"}, {"flip": 0.1}, {"noise_properties": {"t1": 1}}]
        attributes += [{"inner": Device(machine=name)} for name in "ab"]
        attributes += [{"_client": SimpleNamespace(api=SimpleNamespace(base_url=f"https://{h}.test"))} for h in "ab"]
        attributes += [{"_client": SimpleNamespace(url="https://a.test", _quantum_computer=name)} for name in "ab"]
        found = [*(identity(**own) for own in options), *map(identity, attributes)]
        assert len(set(found)) == len(found)

    def test_what_a_back_end_changes_while_it_runs_makes_no_other_device(self):
        class Metered(Device):
            spent = 0

            def run(self, circuits, shots):
                self.spent += shots
                return super().run(circuits, shots)

        for device in [used := Metered(), used, Metered(jobs=used.jobs)]:
            qkern.run(BELL, backend=device, max_shots=1024, twirl=False)
        assert len(used.jobs) == 1


@pytest.mark.parametrize("kind", [Device, Queue])
def test_a_credential_reaches_no_pickle_journal_or_error(kind, tmp_path, monkeypatch):
    device, journal = kind(api_token=SECRET), tmp_path / "run.qkj"
    kernel = clone(FidelityKernel(ZZMap(), backend=device, shots=16, max_shots=10**5, journal=journal, twirl=False))
    kernel(X[:2])
    assert device.jobs

    def refuse(circuits, shots):
        raise ValueError(f"bad token {SECRET}")

    monkeypatch.setattr(device, "run", refuse)
    with pytest.raises(PermanentError, match="qpu raised ValueError") as caught:
        kernel(X)
    stored = [pickle.dumps(kernel), *(file.read_bytes() for file in tmp_path.glob("run.qkj*"))]
    assert not any(SECRET.encode() in data for data in stored)
    assert SECRET not in repr(kernel) + "".join(traceback.format_exception(caught.value))
    with pytest.raises(TypeError, match="give the BackendV2 object itself"):
        pickle.loads(stored[0])(X)
    assert pickle.loads(stored[0]).set_params(backend=kind(api_token="renewed")).plan(X[:2]).shots == 0


def test_a_model_is_saved_without_the_object_and_loaded_with_it(tmp_path):
    options = {"backend": Device(api_token=SECRET), "max_shots": 10**5}
    model = qkern.QSVC(FidelityKernel(ZZMap(reps=1), shots=16, twirl=False, **options)).fit(X, [0, 1, 1])
    qkern.save(model, path := tmp_path / "model.qkm")
    np.testing.assert_allclose(qkern.load(path, **options).decision_function(X), model.decision_function(X))
    with pytest.raises(TypeError, match="Saved models"):
        qkern.load(path).predict(X + 1)
