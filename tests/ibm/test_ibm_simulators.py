"""Aer and the calibration snapshots, against Qiskit's own targets and noise models."""

import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, ReadoutError, depolarizing_error
from qiskit_ibm_runtime import fake_provider
from qiskit_ibm_runtime.utils.backend_converter import convert_to_target
from qiskit_ibm_runtime.utils.backend_decoder import configuration_from_server_data, properties_from_server_data

from qkern import FidelityKernel, get_backend, numerics
from qkern.backend import EdgeCalibration, PermanentError, Simulator, TooLargeError, UnknownBackendError
from qkern.compile import compile_circuit
from qkern.feature_maps import AngleMap, ZMap, ZZMap
from qkern.ir import Circuit, Feature, Pauli, gate, lower
from qkern.testing import CHECKS
from qkern.testing.probe import frequencies, true_probabilities, true_states
from qkern_ibm.snapshots import Snapshot, snapshot_documents, snapshot_folders
from qkern_qiskit.calibration import QubitFigures
from qkern_qiskit.device_gates import device_gates
from qkern_qiskit.native import native_circuit

X = np.random.default_rng(0).uniform(0, 1.5, (5, 3))
EXACT = FidelityKernel(ZZMap())(X)
FAKES = {
    kind.backend_name.removeprefix("fake_"): kind
    for kind in vars(fake_provider).values()
    if isinstance(getattr(kind, "props_filename", None), str)
}


def small_noise(chance=0.01):
    model = NoiseModel()
    model.add_all_qubit_quantum_error(depolarizing_error(chance, 2), "cx")
    model.add_all_qubit_readout_error(ReadoutError([[0.99, 0.01], [0.03, 0.97]]))
    return model


def sample(backend, circuit, measured, rows, shots, seed=0):
    template, table = lower(circuit)
    return backend.sample(backend.compile(template, measured), table.evaluate(np.array(rows, float)), shots, seed)


def fractional_documents(fake):
    """A snapshot's configuration and properties, with the fractional gates that the SDK leaves out."""
    configuration, properties = snapshot_documents(fake.backend_name)
    for field in "basis_gates", "supported_instructions":
        configuration[field] += ["rx", "rzz"]
    decoders = (configuration_from_server_data, configuration), (properties_from_server_data, properties)
    return [decode(document, use_fractional_gates=True) for decode, document in decoders]


def scrambler(edges):
    """Every native gate, with fixed and bound angles, on a few directed edges."""
    gates = []
    for label, a, b in edges * 2:
        gates += [gate("sx", a), gate("rz", a, angle=Feature(0)), gate("sx", a), gate("x", b), gate("sx", b)]
        gates += [gate("rz", b, angle=0.4 + b), gate(label, a, b), gate("rz", b, angle=Feature(1)), gate("sx", b)]
        gates += [gate("rz", b, angle=Feature(0)), gate(label, a, b), gate("rz", a, angle=Feature(1)), gate("x", a)]
        gates += [gate("rz", b, angle=Feature(1)), gate("sx", b)]
    return Circuit(1 + max(q for g in gates for q in g.qubits), gates)


BACKENDS = {
    "aer": lambda: get_backend("ibm:aer"),
    "aer with noise": lambda: get_backend("ibm:aer", noise_model=small_noise()),
    "essex": lambda: get_backend("ibm:essex"),
    "melbourne": lambda: get_backend("ibm:melbourne"),
    "brisbane": lambda: get_backend("ibm:fake_brisbane"),
    "fez": lambda: get_backend("ibm:fake_fez"),
    "object": lambda: get_backend("ibm", backend=GenericBackendV2(4, seed=1)),
}


@pytest.fixture(scope="module", params=BACKENDS)
def backend(request):
    return BACKENDS[request.param]()


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
def test_conformance(backend, check):
    check(backend)


def test_a_kernel_is_near_the_exact_one_and_repeats_with_its_seed(backend):
    size = 3 if backend.options.get("backend") else len(X)  # Qiskit's generic back end takes 10 ms for each twirl
    first, again = (FidelityKernel(ZZMap(), backend=backend, shots=4000, random_state=1)(X[:size]) for _ in range(2))
    np.testing.assert_allclose(first, EXACT[:size, :size], atol=0.1)
    np.testing.assert_array_equal(first, again)


class TestAer:
    def test_exact_mode_takes_one_simulation_a_row(self):
        kernel = FidelityKernel(ZZMap(), backend="ibm:aer")
        np.testing.assert_allclose(kernel(X), EXACT, atol=1e-12)
        assert kernel.usage.circuits == len(X)

    @pytest.mark.parametrize("method", ["statevector", "matrix_product_state"])
    def test_other_pure_methods_are_exact(self, method):
        kernel = FidelityKernel(ZZMap(), backend=get_backend("ibm:aer", method=method))
        np.testing.assert_allclose(kernel(X), EXACT, atol=1e-7)

    def test_a_noise_model_makes_a_noisy_sampler_that_knows_its_readout(self):
        backend = get_backend("ibm:aer", noise_model=small_noise())
        assert backend.target.noisy
        assert not isinstance(backend, Simulator)
        assert backend.target.qubit_calibration[2].readout == (0.01, 0.03)

    def test_noise_models_are_told_apart_by_content(self):
        a, b, c = (get_backend("ibm:aer", noise_model=small_noise(p)).identity() for p in (0.01, 0.01, 0.02))
        assert a == b != c

    def test_wide_circuits_are_sampled_by_aer_itself(self):
        backend, circuit = get_backend("ibm:aer", method="matrix_product_state"), Circuit(40).add("x", 9).add("x", 38)
        assert sample(backend, circuit, (38, *range(10)), [[]], 7)[0] == {"10000000001": 7}

    def test_noise_follows_the_gate_that_was_written(self):
        model, x, y = NoiseModel(), X[:1], X[1:2]
        model.add_all_qubit_quantum_error(depolarizing_error(0.2, 1), "ry")
        backend = get_backend("ibm:aer", noise_model=model)
        kernel = FidelityKernel(AngleMap(rotation="Y"), backend=backend, shots=100_000, mitigation=None, random_state=0)
        assert kernel(x, y)[0, 0] == pytest.approx(np.prod((1 + 0.8**2 * np.cos(x - y)) / 2), abs=0.01)

    @pytest.mark.parametrize("names", [["u1", "u2", "u3"], ["u3"], ["u"]])
    def test_noise_under_an_older_name_is_not_escaped(self, names):
        model = NoiseModel()
        model.add_all_qubit_quantum_error(depolarizing_error(0.2, 1), names)
        counts = sample(
            get_backend("ibm:aer", noise_model=model), Circuit(1).add("sx", 0).add("sx", 0), (0,), [[]], 10**4
        )
        assert frequencies(counts)[0, 1] == pytest.approx((1 + 0.8**2) / 2, abs=0.02)

    def test_changing_a_model_does_not_change_an_open_back_end(self):
        backend = get_backend("ibm:aer", noise_model=(model := small_noise()))
        model.add_all_qubit_quantum_error(depolarizing_error(1, 1), "sx")
        assert frequencies(sample(backend, Circuit(1).add("sx", 0).add("sx", 0), (0,), [[]], 1000))[0, 1] > 0.9

    @pytest.mark.parametrize("method", ["statevector", "matrix_product_state"])
    def test_expectations_of_wide_circuits(self, method):
        backend, rows = get_backend("ibm:aer", method=method), np.random.default_rng(0).uniform(0, 1, (2, 10))
        circuit, paulis = ZZMap().circuit(10), tuple(map(Pauli.parse, ["X0", "Y1 Z2", "Z0 X8 Y9"]))
        template, table = lower(circuit)
        expected = numerics.expectations(true_states(circuit, rows), paulis)
        np.testing.assert_allclose(backend.expectations(template, table.evaluate(rows), paulis), expected, atol=1e-7)

    def test_no_gate_escapes_a_devices_noise_model(self):
        backend = get_backend("ibm:aer", noise_model=NoiseModel.from_backend(fake_provider.FakeEssexV2()))
        assert backend.target.edges == get_backend("ibm:essex").target.edges
        assert not backend.target.noise_by_gate
        circuit = scrambler([("cx", 3, 1), ("cx", 1, 0)])
        found, snapshot = (
            frequencies(sample(b, circuit, (0, 1, 3), [[0.3, 1.1]], 100_000))
            for b in (backend, get_backend("ibm:essex"))
        )
        np.testing.assert_allclose(found, snapshot, atol=0.008)

    @pytest.mark.slow
    def test_rows_simulated_shot_by_shot_share_no_shots(self):
        """Aer's seeds for neighbouring rows are 2,113 apart, so longer rows would be nearly the same sample."""
        backend = get_backend("ibm:aer", noise_model=small_noise(0.5), method="statevector")
        ones = frequencies(sample(backend, Circuit(2).add("cx", 0, 1), (0,), np.zeros((12, 0)), 12_000))[:, 1]
        assert np.mean(np.diff(ones) ** 2) > 0.4 * 2 * 0.25 * 0.75 / 12_000

    @pytest.mark.parametrize(
        ("options", "message"),
        [({"noise": 1}, "no option 'noise'"), ({"shots": 5}, "give the kernel"), ({"backend": "aer"}, "BackendV2")],
    )
    def test_bad_options(self, options, message):
        with pytest.raises(TypeError, match=message):
            get_backend("ibm:aer", **options)

    def test_a_fake_backend_object_is_its_snapshot(self):
        backends = "ibm:melbourne", get_backend("ibm", backend=fake_provider.FakeMelbourneV2())
        by_name, by_object = (FidelityKernel(ZZMap(), backend=b, shots=50_000, random_state=0)(X) for b in backends)
        np.testing.assert_allclose(by_name, by_object, atol=0.025)

    def test_objects_can_be_given_directly(self):
        for given in AerSimulator(), fake_provider.FakeEssexV2():
            direct, named = FidelityKernel(backend=given).opened_backend(), get_backend("ibm", backend=given)
            assert (type(direct), direct.identity()) == (type(named), named.identity())

    def test_an_aer_object_keeps_its_noise(self):
        simulator = AerSimulator.from_backend(fake_provider.FakeManilaV2())
        raw = FidelityKernel(ZZMap(), backend=get_backend("ibm", backend=simulator), mitigation=None)(X)
        assert 0.6 < raw.diagonal().mean() < 0.95


class TestSnapshots:
    def test_all_of_the_sdks_snapshots_are_offered(self):
        assert snapshot_folders().keys() == FAKES.keys()

    @pytest.mark.parametrize("name", FAKES)
    def test_the_target_agrees_with_qiskits(self, name):
        ours, theirs = get_backend(f"ibm:fake_{name}").target, FAKES[name]().target
        assert ours.num_qubits == theirs.num_qubits
        pulses = theirs["sx" if "sx" in theirs else "u2"]
        for qubit, found in ours.qubit_calibration.items():
            pulse, known = pulses[qubit,], theirs.qubit_properties[qubit]
            assert found.readout == (theirs["measure"][qubit,].error,) * 2
            expected = pulse.error, pulse.duration, known.t1, known.t2
            assert (found.gate_error, found.gate_time, found.t1, found.t2) == pytest.approx(expected)
        live = {at[0] for at, p in pulses.items() if p and p.error < 0.5 and theirs["measure"][at].error < 0.5}
        assert ours.qubit_calibration.keys() == live
        pairs = {at: p for label in ("cz", "ecr", "cx") if label in theirs for at, p in theirs[label].items()}
        working = {at: p.error for at, p in pairs.items() if p and p.error < 0.5 and live.issuperset(at)}
        assert {at: figures.gate_error for at, figures in ours.edge_calibration.items()} == working
        assert (ours.edges or set()) == working.keys()

    @pytest.mark.parametrize("name", ["essex", "melbourne", "brisbane", "fez", "cairo", "kingston"])
    def test_the_noise_is_that_of_from_backend(self, name):
        backend, fake = get_backend(f"ibm:{name}", use_fractional_gates=name == "kingston"), FAKES[name]()
        (label,) = backend.target.gates & {"cx", "cz", "ecr"}
        # Cairo's edge is one of those that have only ecr.
        first = min(backend.target.edges & set(fake.target["ecr" if name == "cairo" else label]))
        second = min(edge for edge in backend.target.edges if len(set(edge) & set(first)) == 1)
        circuit, measured = scrambler([(label, *first), (label, *second)]), tuple({*first, *second})[::-1]
        circuit = circuit.add("delay", first[0], angle=5e-6).add("sx", first[0])
        if name == "kingston":
            turns = gate("rzz", *first, angle=-7 * Feature(0)), gate("rx", first[1], angle=Feature(1))
            circuit = circuit.then(*turns, gate("sx", first[0]))
            fake._target = convert_to_target(*fractional_documents(fake))
        template, table = lower(circuit)
        angles = table.evaluate(np.array([[0.3, 1.1]]))
        # With this many shots, the standard error of a frequency is under 2.4e-10.
        found = frequencies(backend.sample(backend.compile(template, measured), angles, 2**62, 0))[0]

        program = native_circuit(device_gates(template, backend.calibration), circuit.num_qubits)
        reference = program.circuit.assign_parameters(program.values(angles)[0])
        reference.save_probabilities(measured)
        for errors in fake.target.values():  # from_backend takes seconds for a whole large device
            errors.update({at: None for at in errors if at and not set(at) <= set(measured)})
        simulator = AerSimulator(method="density_matrix", noise_model=NoiseModel.from_backend(fake))
        expected = simulator.run(reference).result().data()["probabilities"].reshape(2, 2, 2)
        for bit, qubit in enumerate(measured):
            flip = fake.target["measure"][qubit,].error
            expected = (1 - flip) * expected + flip * np.flip(expected, 2 - bit)
        np.testing.assert_allclose(found, expected.ravel(), atol=1e-9, rtol=0)
        ideal = true_probabilities(circuit, measured, np.array([[0.3, 1.1]])) if circuit.num_qubits < 12 else None
        assert ideal is None or 1e-4 < abs(ideal - expected.ravel()).max() < 0.3

    @pytest.mark.slow
    def test_twenty_qubits_run_at_any_depth(self):
        """A scrambling circuit and its inverse, with noise too weak to matter, cannot be measured qubit by qubit."""
        fez = get_backend("ibm:fake_fez").calibration
        perfect = {name: dict.fromkeys(figures, EdgeCalibration()) for name, figures in fez.gates.items()}
        backend = Snapshot(replace(fez, gates=perfect, qubits=dict.fromkeys(fez.qubits, QubitFigures())))
        qubits = tuple(range(20))
        edges = sorted(edge for edge in backend.target.edges if edge[0] < edge[1] < 20)
        layer = [g for q in qubits for g in (gate("sx", q), gate("rz", q, angle=Feature(0)))]
        layer += [gate("cz", *edge) for edge in edges]
        undone = [part for g in layer[::-1] for part in ([g] * 3 if g.name == "sx" else [g.inverse()])]
        counts = sample(backend, Circuit(156, layer * 6 + undone * 6).add("x", qubits[1]), qubits, [[0.7]], 2)
        assert counts[0] == {"01" + "0" * 18: 2}

    def test_wider_circuits_run_if_they_are_shallow_and_are_otherwise_sent_to_the_emulator(self):
        options = {"backend": "ibm:fake_fez", "shots": 200, "twirl": False, "mitigation": None, "random_state": 0}
        assert 0.3 < FidelityKernel(ZZMap(reps=1), **options)(np.zeros((1, 24)), np.full((1, 24), 1e-3))[0, 0] < 0.9
        with pytest.raises(TooLargeError, match=r"24 interacting qubits.*'emulator:'"):
            FidelityKernel(ZZMap(reps=12), **options)(*np.random.default_rng(0).uniform(0, 1, (2, 1, 24)))

    @pytest.mark.parametrize("name", ["essex", "fez"])
    def test_a_qubit_relaxes_during_a_delay(self, name):
        backend = get_backend(f"ibm:{name}")
        figures = backend.target.qubit_calibration[0]
        circuit = Circuit(3).add("x", 0).add("barrier", 0, 2).add("delay", 0, angle=figures.t1)
        expected = figures.readout[0] + (1 - sum(figures.readout)) / np.e
        assert frequencies(sample(backend, circuit, (0,), [[]], 10**9))[0, 1] == pytest.approx(expected, abs=1e-3)

    def test_fractional_gates_are_offered_where_they_work(self):
        plain, fractional = (get_backend("ibm:kingston", use_fractional_gates=use) for use in (None, True))
        assert fractional.target.gates - plain.target.gates == {"rx", "rzz"}
        assert "rzz" not in get_backend("ibm:torino", use_fractional_gates=True).target.gates  # all have the error 1
        circuit, rows = ZZMap(reps=3).circuit(3), 3 * X
        (placed,) = compile_circuit(circuit, (0, 1, 2), fractional)
        assert placed.circuit.gate_counts()["rzz"]
        found = frequencies(sample(fractional, placed.circuit, placed.measured, rows, 10**6))
        np.testing.assert_allclose(found, true_probabilities(circuit, (0, 1, 2), rows), atol=0.03)

    def test_identities_are_those_of_the_first_release(self):
        assert get_backend("ibm:melbourne").identity()[1].startswith("e1fcd877d63cc44c")

    def test_separate_groups_keep_their_bits_and_are_independent(self):
        backend = get_backend("ibm:fake_fez")
        qubits = tuple(np.random.default_rng(0).permutation(list(backend.target.qubit_calibration)).tolist())[:150]
        circuit = Circuit(156, [gate(("x", "sx")[bit % 3 > 0], qubit) for bit, qubit in enumerate(qubits)])
        counts = sample(backend, circuit, qubits, np.zeros((1, 0)), 3000)
        bits = np.repeat(counts.bits, counts.tally, axis=0)
        flips = np.array([backend.target.qubit_calibration[qubit].readout[1] for qubit in qubits])
        np.testing.assert_allclose(bits.mean(axis=0), np.where(np.arange(150) % 3, 0.5, 1 - flips), atol=0.045)
        assert abs(np.corrcoef(bits[:, 1::3].T) - np.eye(50)).max() < 0.1

    @pytest.mark.parametrize("measured", [(1, 0, 4, 3), (4, 0, 1, 3)], ids=["apart", "joined"])
    def test_regions_are_sampled_as_the_whole_would_be(self, measured):
        backend = get_backend("ibm:melbourne")
        template, table = lower(scrambler([("cx", 0, 1), ("cx", 4, 3)]))
        run = backend.compile(template, measured), table.evaluate(X[:3, :2]), 10**8, 0
        np.testing.assert_allclose(
            frequencies(backend.sample_regions(*run, 2)), frequencies(backend.sample(*run).split(2)), atol=1e-3
        )

    def test_packed_entries_on_a_large_device(self):
        kernel = FidelityKernel(ZZMap(), backend="ibm:fake_fez", shots=2000, pack=True, random_state=0)
        assert kernel.plan(X).entries_per_circuit > 10
        np.testing.assert_allclose(kernel(X), EXACT, atol=0.15)

    def test_a_one_qubit_device(self):
        found = FidelityKernel(ZMap(), backend="ibm:armonk", shots=20_000, random_state=0)(X[:, :1])
        np.testing.assert_allclose(found, FidelityKernel(ZMap())(X[:, :1]), atol=0.03)

    def test_a_dead_edge_is_refused(self):
        dead = next(at for at, known in FAKES["fez"]().target["cz"].items() if known.error == 1)
        with pytest.raises(PermanentError, match="working edge"):
            sample(get_backend("ibm:fez"), Circuit(156).add("cz", *dead), dead, np.zeros((1, 0)), 1)

    def test_unknown_names_list_close_ones(self):
        with pytest.raises(UnknownBackendError, match="did you mean melbourne"):
            get_backend("ibm:melborne")

    def test_it_pickles_by_name(self):
        assert pickle.loads(pickle.dumps(get_backend("ibm:FakeEssexV2"))).target.num_qubits == 5

    def test_opening_imports_no_sdk(self):
        code = "import sys, qkern; qkern.get_backend('ibm:fez'); sys.exit('qiskit' in sys.modules)"
        assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_an_option_that_a_back_end_sets_for_itself_does_not_make_it_another_device():
    device = GenericBackendV2(3, seed=1)
    kernel = FidelityKernel(backend=device, shots=16, twirl=False, mitigation=None)
    kernel(X[:2])
    assert device.options.noise_model is not None
    assert kernel.set_params(backend=get_backend("ibm", backend=device)).plan(X[:2]).circuits == 0
    device.set_options(noise_model=small_noise())
    assert kernel.plan(X[:2]).circuits == 3
