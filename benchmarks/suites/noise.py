"""Default mitigation and packing on IBM's calibration snapshots.

ZZ map, two repetitions, linear, 4,096 shots, rows uniform in [-1, 1]. qkern's figures include its twirls and reference
circuits. Errors are RMS over the entries off the diagonal. On `ibm:` snapshots the noise is Aer's model of the
calibration: depolarising gates, relaxation during gates and readout errors. The emulator adds the decay of idle qubits.
Neither has coherent errors, drift or crosstalk here, so packing may cost more on a real device. The `mitigation` suite
has noise that the calibration does not state.
"""

import time

import numpy as np
from sklearn.decomposition import PCA
from sklearn.preprocessing import minmax_scale
from sklearn.svm import SVC

from benchmarks.harness import Row, best_time
from qkern import QSVC, FidelityKernel
from qkern.datasets import make_ising, make_subspaces
from qkern.feature_maps import AngleMap, CovariantMap, ZZMap

SHOTS = 4096


def rows_of(count, width):
    return np.random.default_rng(width).uniform(-1, 1, (count, width))


def kernel_on(backend, **options):
    return FidelityKernel(ZZMap(), backend=backend, shots=SHOTS, random_state=0, **options)


def rms_error(matrix, X):
    return np.sqrt(np.mean((matrix - FidelityKernel(ZZMap())(X))[np.triu_indices(len(X), 1)] ** 2))


def qiskit_ml(snapshot, X):
    from qiskit import generate_preset_pass_manager
    from qiskit.circuit.library import zz_feature_map
    from qiskit_aer.primitives import SamplerV2
    from qiskit_machine_learning.kernels import FidelityQuantumKernel
    from qiskit_machine_learning.state_fidelities import ComputeUncompute

    sampler = SamplerV2.from_backend(snapshot, default_shots=SHOTS)
    fidelity = ComputeUncompute(sampler, pass_manager=generate_preset_pass_manager(3, snapshot, seed_transpiler=0))
    kernel = FidelityQuantumKernel(feature_map=zz_feature_map(3, entanglement="linear"), fidelity=fidelity)
    start = time.perf_counter()
    return kernel.evaluate(X), time.perf_counter() - start


def fit_and_predict(kernel, X, y):
    half = len(X) // 2
    model = QSVC(kernel).fit(X[:half], y[:half])
    model.predict(X[half:])
    return model


def bit_flip_rows():
    """Rows are unit vectors from three random planes, as in the subspace data of arXiv 2412.07915.

    The classifier has one feature on each qubit, as the authors' published counts have, and a bandwidth at which
    overlaps have about as many ones as theirs.
    """
    options = {"backend": "emulator:ibm:fake_fez", "random_state": 0}
    for width, name, feature_map, features in [
        (100, "covariant", CovariantMap(bandwidth=2.0), 200),
        (100, "ZZ", ZZMap(reps=1, bandwidth=0.3), 100),
        (150, "angle", AngleMap(bandwidth=2.5), 150),
    ]:
        X, upper = make_subspaces(6, features, random_state=0)[0], np.triu_indices(6, 1)
        true = FidelityKernel(feature_map, bit_flips=3, shots=10_000, random_state=0)(X)[upper]
        found = FidelityKernel(feature_map, bit_flips=3, shots=4096, **options).estimate(X)
        error, raw = (np.sqrt(np.mean((values[upper] - true) ** 2)) for values in (found.values, found.raw))
        job = f"Error with 3 bit flips over the raw error, {name} map on {width} qubits of emulated Fez"
        yield Row(job, error / raw, unit="", at_most=1 / 3, note=f"{error:.3f} from {raw:.3f}, with 4,096 shots")

    points, y = make_subspaces(60, 100, random_state=0)
    X, kernel = np.kron(points, [1, 0]), FidelityKernel(CovariantMap(bandwidth=9.0), bit_flips=1, shots=64, **options)
    suggested = int(kernel.estimate(X[:30]).report.bit_flips.bit_flips[0])

    def missed(model):
        return 100 * (1 - model.fit(X[:30], y[:30]).score(X[30:], y[30:]))

    ours = missed(QSVC(kernel.set_params(bit_flips=suggested)))
    without = missed(QSVC(kernel.set_params(bit_flips=0, mitigation=None, twirl=False)))
    note = f"{suggested} bit flips, as suggested; {without:.0f}% with none, and {missed(SVC()):.0f}% for an RBF SVM"
    job = "Subspaces misclassified, 30 + 30 rows on 100 qubits of emulated Fez, 64 shots"
    yield Row(job, ours, unit="%", at_most=20, note=note)


def rows():
    from qiskit_ibm_runtime.fake_provider import FakeEssexV2, FakeMelbourneV2

    X = rows_of(20, 3)
    for name, snapshot in ("essex", FakeEssexV2()), ("melbourne", FakeMelbourneV2()):
        matrix, seconds = qiskit_ml(snapshot, X)
        kernel = kernel_on(f"ibm:{name}")
        job, plan = f"Kernel error under Aer's model of {name.title()}, 20 x 3", kernel.plan(X)
        note = f"{plan.shots / (190 * SHOTS):.2f} of the peer's shots, {plan.twirls} twirls"
        yield Row(job, rms_error(kernel(X), X), "Qiskit ML", rms_error(matrix, X), "", at_most=0.025, note=note)

    spins, phases = make_ising(880, random_state=0)
    X = minmax_scale(PCA(3, random_state=0).fit_transform(spins), (-1, 1))
    ours = best_time(lambda: fit_and_predict(kernel_on("emulator:ibm:melbourne"), X, phases))
    note = "the peer's time is scaled from 190 entries to 2,380"
    yield Row(
        "Ising 440 + 440 on emulated Melbourne", ours, "Qiskit ML, 40 + 40", seconds * 2380 / 190, must=1, note=note
    )

    X = rows_of(80, 3)
    for device, must in ("melbourne", 4), ("fake_fez", 20):
        packed, single = (kernel_on(f"emulator:ibm:{device}", pack=pack) for pack in (True, False))
        plan = packed.plan(X[:40]) + packed.plan(X[40:], X[:40])
        error, unpacked = (rms_error(kernel(X[:40]), X[:40]) for kernel in (packed, single))
        packed(X[40:], X[:40])
        note = (
            f"{plan.entries_per_circuit} entries a circuit, {plan.mitigation_shots / plan.shots:.0%} of the shots on "
            f"references; error under the emulated calibration {error:.3f}, unpacked {unpacked:.3f}"
        )
        job = f"All entries of 40 + 40, packed, {device.removeprefix('fake_').title()}"
        yield Row(job, packed.usage.shots, "Qiskit ML", 2380 * SHOTS, "shots", must=must, note=note)

    yield from bit_flip_rows()
