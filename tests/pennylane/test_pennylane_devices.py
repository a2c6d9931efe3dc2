import os
import pickle
import re
import time
import traceback
import uuid
from datetime import UTC, datetime, timedelta
from importlib.metadata import EntryPoint
from pathlib import Path
from typing import ClassVar

import numpy as np
import pennylane as qml
import pytest
from pennylane.devices import device_constructor
from sklearn.base import clone

from qkern import FidelityKernel, get_backend, numerics, run
from qkern.backend import BudgetError, PermanentError, Simulator, TooLargeError, UnknownBackendError
from qkern.feature_maps import AngleMap, ZZMap
from qkern.ir import Circuit, Pauli, lower
from qkern.testing import check_backend
from qkern.testing.probe import true_states

X = np.random.default_rng(0).uniform(0, 1, (5, 3))
EXACT = FidelityKernel()(X)
PLAIN = {"twirl": False, "mitigation": None, "max_shots": 10**6}
SECRET = "hunter2-not-a-real-token"


class Vendor(qml.devices.DefaultQubit):
    """Like a plugin for a remote device: it needs wires and shots, and is careless with its credential."""

    tapes: ClassVar = []

    def __init__(self, wires, api_key=None, machine="small", seed=None, url=None):
        super().__init__(wires, seed=seed)
        self.api_key, self.machine, self.url, self.executions = api_key, machine, url, 0

    def execute(self, circuits, execution_config=None):
        if self.machine == "broken" or not all(circuit.shots for circuit in circuits):
            raise ConnectionError(f"POST {self.url}?key={self.api_key} failed")
        self.tapes.extend(circuits)
        self.executions += len(circuits)
        return super().execute(circuits, execution_config)

    def __repr__(self):
        return f"Vendor({vars(self)})"


@pytest.fixture(autouse=True)
def vendor(monkeypatch):
    entry = EntryPoint("vendor.qpu", f"{__name__}:Vendor", "pennylane.plugins")
    monkeypatch.setitem(device_constructor.plugin_devices, entry.name, entry)
    Vendor.tapes.clear()


OPENINGS = {
    "by name": lambda **settings: get_backend("pennylane:vendor.qpu", **settings),
    "as object": lambda **settings: get_backend("pennylane", device=Vendor(3, **settings)),
}
either_way = pytest.mark.parametrize("opened", OPENINGS.values(), ids=OPENINGS)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("pennylane", {}),
        ("pennylane:default.mixed", {}),
        ("pennylane:lightning.qubit", {}),
        ("pennylane:default.mixed", {"readout_prob": 0.01}),
        ("pennylane", {"device": qml.device("default.qubit", wires=["d", 0, "a", 7, 2])}),
        ("pennylane", {"device": qml.device("default.mixed", wires=[3, 1, 2, 0, 4])}),
        ("pennylane", {"device": qml.device("lightning.qubit", wires=["d", 0, "a", 7, 2])}),
        ("pennylane:vendor.qpu", {}),
        ("pennylane:vendor.qpu", {"paid": False, "noisy": False}),
    ],
)
def test_conformance(name, options):
    check_backend(get_backend(name, **options), max_shots=10**8)


@pytest.mark.parametrize("name", ["default.qubit", "default.mixed", "lightning.qubit", "reference.qubit"])
def test_local_simulators_are_exact_reproducible_and_copied_whole(name):
    device = qml.device(name, wires=4)
    for backend in get_backend(f"pennylane:{name}"), get_backend("pennylane", device=device):
        kernel = FidelityKernel(backend=backend)
        np.testing.assert_allclose(kernel(X), EXACT, atol=1e-10)
        assert kernel.usage.circuits == len(X)
        copy = pickle.loads(pickle.dumps(backend))
        assert copy.identity() == backend.identity()
        first, again, other = (
            FidelityKernel(backend=b, shots=99, random_state=s)(X) for b, s in ((backend, 1), (copy, 1), (copy, 2))
        )
        assert np.array_equal(first, again)
        assert not np.array_equal(first, other)


def test_rows_are_broadcast_in_bounded_batches(monkeypatch):
    monkeypatch.setattr(numerics, "batches", lambda angles, _: (angles[k : k + 2] for k in range(0, len(angles), 2)))
    device = qml.device("default.qubit")
    with qml.Tracker(device) as tracker:
        found = FidelityKernel(backend=get_backend("pennylane", device=device))(X)
    np.testing.assert_allclose(found, EXACT, atol=1e-10)
    assert tracker.totals["simulations"] == 3


def test_readout_error_is_sampled_and_mitigated():
    backend = get_backend("pennylane:default.mixed", readout_prob=0.1)
    raw, mitigated = (FidelityKernel(backend=backend, shots=10**7, mitigation=m)(X) for m in (None, "auto"))
    np.testing.assert_allclose(np.diag(raw), 0.9**3, atol=2e-3)
    np.testing.assert_allclose(mitigated, EXACT, atol=3e-3)


def test_a_noise_model_makes_a_free_noisy_sampler():
    def noisy(strength):
        model = qml.NoiseModel({qml.noise.wires_in([0]): qml.noise.partial_wires(qml.DepolarizingChannel, strength)})
        return get_backend("pennylane", device=qml.add_noise(qml.device("default.mixed"), model))

    first, again = (FidelityKernel(backend=noisy(0.05), mitigation=None, random_state=0)(X) for _ in range(2))
    assert np.array_equal(first, again)
    assert np.diag(first).max() < 0.9
    assert noisy(0.05).identity() == noisy(0.05).identity() != noisy(0.06).identity()


def depolarising(strength):
    return qml.noise.partial_wires(qml.DepolarizingChannel, strength)


@pytest.mark.parametrize(
    "condition",
    [
        qml.noise.op_eq("RY"),
        qml.noise.wires_in([0, 1, 2]),
        qml.BooleanFn(lambda op: bool(abs(op.parameters[0]) < 9)),  # it cannot take a batch of angles
    ],
)
def test_noise_follows_the_gates_that_were_written_and_no_others(condition):
    device = qml.add_noise(qml.device("default.mixed"), qml.NoiseModel({condition: depolarising(0.15)}))
    options = {"backend": get_backend("pennylane", device=device), "shots": 10**6, "mitigation": None}
    found = FidelityKernel(AngleMap(rotation="Y"), random_state=0, **options)(X[:1], X[1:])
    np.testing.assert_allclose(found[0], np.prod((1 + 0.8**2 * np.cos(X[0] - X[1:])) / 2, axis=1), atol=0.003)


def test_a_noise_model_is_known_by_what_it_does(monkeypatch):
    def noise(op, **_):
        qml.BitFlip(Vendor.flips, op.wires[0])

    device = qml.add_noise(qml.device("default.mixed"), qml.NoiseModel({qml.noise.wires_in([9]): noise}))
    backend, identities = get_backend("pennylane", device=device), []
    for flips in 0.1, 0.1, 0.2:
        monkeypatch.setattr(Vendor, "flips", flips, raising=False)
        identities.append(backend.identity())
    assert identities[0] == identities[1] != identities[2]


@pytest.mark.parametrize("name", ["lightning.qubit", "default.qubit"])
def test_expectations_of_wide_circuits(name):
    circuit, rows = ZZMap(reps=1).circuit(12), np.random.default_rng(0).uniform(0, 1, (3, 12))
    (template, table), backend = lower(circuit), get_backend(f"pennylane:{name}")
    for texts in ["X0", "Y1 Z2", "Z9 X10 Y11"], ["Y3"]:
        paulis = tuple(map(Pauli.parse, texts))
        expected = numerics.expectations(true_states(circuit, rows), paulis)
        np.testing.assert_allclose(backend.expectations(template, table.evaluate(rows), paulis), expected, atol=1e-9)


def test_a_state_that_memory_cannot_hold_is_refused(monkeypatch):
    monkeypatch.setattr("qkern.numerics.memory._tightest_limit", lambda: (4 << 30, "this container has"))
    for name, qubits in ("default.qubit", 28), ("default.mixed", 14):
        with pytest.raises(TooLargeError, match=f"{qubits} wires"):
            get_backend(f"pennylane:{name}").states(lower(Circuit(qubits))[0], np.empty((1, 0)))
    with pytest.raises(TooLargeError, match="fewer wires"):
        FidelityKernel(backend=get_backend("pennylane", device=qml.device("default.qubit", wires=40)))(X)
    np.testing.assert_allclose(FidelityKernel(backend=get_backend("pennylane", wires=40))(X), EXACT, atol=1e-10)


def test_a_free_noiseless_device_that_gives_states_is_exact():
    class Mine(qml.devices.DefaultQubit):
        pass

    assert get_backend("pennylane", device=Mine()).target.paid
    assert isinstance(get_backend("pennylane", device=Mine(), paid=False, noisy=False), Simulator)


@either_way
def test_an_unknown_device_runs_only_under_a_budget(opened):
    backend = opened(api_key=SECRET)
    assert backend.target.noisy
    with pytest.raises(BudgetError, match="max_shots="):
        FidelityKernel(backend=backend)(X)
    assert not Vendor.tapes
    kernel = FidelityKernel(backend=backend, shots=4000, **PLAIN)
    np.testing.assert_allclose(clone(kernel)(X), EXACT, atol=0.05)
    assert sum(tape.shots.total_shots for tape in Vendor.tapes) == 15 * 4000


@either_way
def test_paid_work_is_found_again_whatever_the_credential(opened):
    def run(**settings):
        return FidelityKernel(backend=opened(**settings), **PLAIN)(X)

    first = run(api_key=SECRET)
    assert np.array_equal(run(api_key="a new one"), first)
    assert len(Vendor.tapes) == 15
    run(api_key=SECRET, machine="large")
    assert len(Vendor.tapes) == 30


class Chosen(qml.devices.DefaultQubit):
    """Flips its qubit if any attribute, or the environment when it was made or now, says so."""

    def __init__(self, wires=1):
        super().__init__(wires)
        self.site = os.environ.get("CHOSEN_SITE")

    def execute(self, circuits, execution_config=None):
        flips = [qml.X(0)] * ("flipping" in [*map(str, vars(self).values()), os.environ.get("CHOSEN_MACHINE")])
        return super().execute([c.copy(operations=c.operations + flips) for c in circuits], execution_config)


def outcomes(backend):
    return set(run(Circuit(1).add("z", 0), backend=backend, shots=5, max_shots=99, twirl=False)[0])


@pytest.mark.parametrize("name", ["key", "client", "session", "executor", "properties", "_state", "task_queue", "seed"])
def test_devices_that_differ_in_any_attribute_get_their_own_counts(name):
    for value, expected in ("plain", {"0"}), ("flipping", {"1"}):
        device = Chosen()
        setattr(device, name, value)
        assert outcomes(get_backend("pennylane", device=device)) == expected


@pytest.mark.parametrize("variable", ["CHOSEN_SITE", "CHOSEN_MACHINE"])
def test_devices_that_differ_in_their_environment_get_their_own_counts(monkeypatch, variable):
    entry = EntryPoint("vendor.chosen", f"{__name__}:Chosen", "pennylane.plugins")
    monkeypatch.setitem(device_constructor.plugin_devices, entry.name, entry)
    named = get_backend("pennylane:vendor.chosen")
    for value, expected in ("plain", {"0"}), ("flipping", {"1"}):
        monkeypatch.setenv(variable, value)
        assert outcomes(named) == outcomes(get_backend("pennylane", device=Chosen())) == expected


def holding(kind=Vendor, known_as=None, **attributes):
    device = kind(1, machine=None)
    vars(device).update(attributes)
    return get_backend("pennylane", device=device, known_as=known_as)


def is_paid_for(backend):
    before = len(Vendor.tapes)
    run(Circuit(1).add("x", 0), backend=backend, shots=5, max_shots=100)
    return len(Vendor.tapes) > before


STAMPS = [time.time, time.monotonic, datetime.now, lambda: datetime.now(UTC), lambda: datetime.now(UTC).isoformat()]


@pytest.mark.parametrize("now", STAMPS)
@pytest.mark.parametrize("name", ["opened", "session_start"])
def test_the_time_when_a_device_was_made_does_not_make_it_another(name, now):
    assert is_paid_for(holding(**{name: now()}))
    assert not is_paid_for(holding(**{name: now()}))


def test_an_earlier_date_is_a_setting():
    assert all(is_paid_for(holding(calibration=datetime.now(UTC) - timedelta(days))) for days in (3, 4))


def test_classes_of_one_name_from_two_modules_neither_share_nor_pay_until_they_are_named():
    north, south = (type("Vendor", (Vendor,), {"__module__": module}) for module in ("north", "south"))
    assert is_paid_for(holding(north))
    with pytest.raises(PermanentError, match="module of its class"):
        is_paid_for(holding(south))
    (named := holding(south)).known_as = "south"
    assert [is_paid_for(each) for each in (named, holding(south, "south"), holding(north))] == [True, False, False]
    assert pickle.loads(pickle.dumps(named)).known_as == "south"


@pytest.mark.parametrize("name", ["token", "session_id"])
def test_devices_that_only_a_token_may_tell_apart_neither_share_nor_pay_until_they_are_named(name):
    first, second = ({name: str(uuid.uuid4())} for _ in range(2))
    assert [is_paid_for(holding(**first)) for _ in range(2)] == [True, False]
    with pytest.raises(PermanentError, match="only in a credential") as refusal:
        is_paid_for(holding(**second))
    assert second[name] not in str(refusal.value)
    assert not is_paid_for(holding(known_as=re.search("known_as = '(.*?)'", str(refusal.value))[1], **second))
    assert is_paid_for(holding(known_as="south", **second))


def test_a_token_that_the_service_refused_can_be_replaced():
    with pytest.raises(PermanentError, match="TypeError"):
        is_paid_for(holding(type("Vendor", (Vendor,), {"execute": None}), token="expired"))
    assert is_paid_for(holding(type("Vendor", (Vendor,), {}), token="renewed"))


def test_a_device_with_a_setting_that_version_0_2_left_out_knows_its_hash_in_that_version():
    device = Vendor(3)
    device.client = "north"
    backend = get_backend("pennylane", device=device)
    former = "82879abce5ea7116d0c775f4f879b99e4a67e2fc2029a4b9050de88eb5765160"
    assert backend.former_identity()[1] == former != backend.identity()[1]


def test_the_journals_of_version_0_2_know_a_device_with_nothing_more_to_tell():
    named = get_backend("pennylane:vendor.qpu", api_key="s", machine="large")
    assert named.identity()[1] == "7f516aca0f41a98a2294e0dd779c0eaf086e55abadc125518c2576bdaaaf1e0a"
    given = get_backend("pennylane", device=Vendor(3, api_key="s"))
    assert given.identity()[1] == "82879abce5ea7116d0c775f4f879b99e4a67e2fc2029a4b9050de88eb5765160"


class Counting(qml.devices.DefaultMixed):
    """Keeps run state under a name that does not say so."""

    runs, machine = 0, None

    def execute(self, circuits, execution_config=None):
        self.runs += 1
        return super().execute(circuits, execution_config)


@pytest.mark.parametrize("noisy", [False, True])
def test_using_a_device_does_not_rename_it_but_changing_it_does(noisy):
    model = qml.NoiseModel({qml.noise.wires_in([0, 1]): depolarising(0.01)})

    def fresh():
        return qml.add_noise(Counting(wires=2), model) if noisy else Counting(wires=2)

    def shots_paid(device):
        kernel = FidelityKernel(backend=get_backend("pennylane", device=device), shots=50, **PLAIN)
        kernel(X[:2, :2])
        return kernel.usage.shots

    device = fresh()
    assert shots_paid(device) > 0
    assert shots_paid(device) == shots_paid(fresh()) == 0
    backend, identities = get_backend("pennylane", device=device), set()
    for device.machine in None, Path("small"), Path("large"):
        identities.add(str(backend.identity()))
    assert len(identities) == 3


@pytest.mark.parametrize(
    ("section", "matters"),
    [("main", True), ("default.global", True), ("default.qubit", True), ("default.mixed", False)],
)
def test_the_configuration_file_tells_devices_apart(monkeypatch, section, matters):
    def identity(**settings):
        monkeypatch.setattr(qml.default_config, "_config", {})
        qml.default_config[section] = settings
        return get_backend("pennylane:default.qubit").identity()

    assert identity() == identity(api_key="new", shots=5)
    assert (identity(max_workers=1) != identity(max_workers=2)) == matters


@either_way
@pytest.mark.parametrize("settings", [{"api_key": SECRET}, {"url": f"scheme://me:{SECRET}@machine"}])
def test_no_credential_is_stored_or_shown(opened, settings, tmp_path):
    kernel = FidelityKernel(backend=opened(**settings), journal=tmp_path / "run.qkj", **PLAIN)
    kernel(X)
    with pytest.raises(PermanentError, match="ConnectionError") as caught:
        clone(kernel).set_params(backend=opened(machine="broken", **settings))(X)
    assert caught.value.__context__ is None
    texts = [repr(kernel), repr(kernel.backend.identity()), *traceback.format_exception(caught.value)]
    left = "".join(texts).encode() + pickle.dumps(kernel) + b"".join(map(Path.read_bytes, tmp_path.iterdir()))
    assert SECRET.encode() not in left
    with pytest.raises(PermanentError, match="Open it again"):
        pickle.loads(pickle.dumps(kernel))(X + 1)


def test_bad_choices_are_refused():
    with pytest.raises(UnknownBackendError, match=r"default\.qubit"):
        get_backend("pennylane:default.qbit")
    with pytest.raises(TypeError, match=r"pennylane\.device"):
        get_backend("pennylane", device="default.qubit")
    with pytest.raises(TypeError, match="colour"):
        get_backend("pennylane:default.qubit", colour=1)
    with pytest.raises(TypeError, match="True or False"):
        get_backend("pennylane:vendor.qpu", paid="")
    with pytest.raises(ValueError, match="to the kernel"):
        get_backend("pennylane", shots=10)
    for name in "null.qubit", "default.gaussian", "default.qutrit", "default.qutrit.mixed", "default.clifford":
        with pytest.raises(ValueError, match=f"{name} (does not simulate qubits|runs only Clifford)"):
            get_backend(f"pennylane:{name}")
    with pytest.raises(ValueError, match="does not simulate"):
        get_backend("pennylane", device=qml.device("default.gaussian", wires=2))
    with pytest.raises(TooLargeError, match="needs 3 qubits"):
        FidelityKernel(backend=get_backend("pennylane", wires=2))(X)
