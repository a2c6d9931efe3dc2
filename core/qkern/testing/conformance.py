"""The conformance kit: what every back end must get right.

Call ``check_backend(backend)``, or parametrise a test over ``CHECKS`` and call ``check(backend)``. On a paid device
both also need ``max_shots``.
"""

import math
import secrets
from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np

from qkern.backend import Backend, JobState, QueuedDevice, Sampler, Simulator, Task
from qkern.backend.retry import retried
from qkern.ir import GATES, Circuit, Feature, Gate, Pauli, gate, lower, one_qubit_paulis
from qkern.ir.arrays import Floats
from qkern.ir.gates import NOT_GATES
from qkern.runtime import Layout
from qkern.testing.probe import Probe, frequencies, true_probabilities, true_states

_SHOTS = 2000
_EXACT_TOLERANCE = 1e-5  # single precision passes; a wrong gate does not


class ConformanceError(AssertionError):
    """A back end broke the contract."""


class Check:
    """One named check, called with a back end or its name."""

    def __init__(self, run: Callable[[Probe], None]) -> None:
        self.run = run
        self.__name__ = run.__name__.lstrip("_")

    def __call__(self, backend: str | Backend, max_shots: int | None = None) -> None:
        self.run(Probe(backend, max_shots))


def check_backend(backend: str | Backend, max_shots: int | None = None) -> None:
    """Run every check, and raise ``ConformanceError`` at the first fault.

    >>> check_backend("local:statevector")
    """
    probe = Probe(backend, max_shots)
    for check in CHECKS:
        check.run(probe)


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise ConformanceError(fault)


def _compare_counts(probe: Probe, what: str, circuit: Circuit, measured: tuple[int, ...], rows: Floats) -> None:
    if not _offers(probe, "samples"):
        return
    shots = probe.shots(_SHOTS)
    found = frequencies(probe.run(circuit, measured, rows, shots))
    expected = true_probabilities(circuit, measured, rows)
    allowed = 5 * np.sqrt(expected * (1 - expected) / shots + 2 / shots**2) + probe.noise_allowance(circuit, measured)
    agree = np.all(abs(found - expected) <= allowed)
    _require(agree, f"{what}: expected\n{expected.round(3)}\nbut got\n{found.round(3)}")


def _offers(probe: Probe, kind: Literal["states", "overlaps", "expectations", "samples"]) -> bool:
    """Whether the back end can do a small task of this kind. One that is no simulator only samples."""
    if not isinstance(probe.backend, Simulator):
        return kind == "samples"
    task = Task(kind, lower(_one_rotation(probe))[0], 1, entries=1, paulis=one_qubit_paulis(1), shots=1)
    return math.isfinite(probe.backend.cost(task))


def _compare_exact(probe: Probe, what: str, circuit: Circuit, rows: Floats) -> None:
    """Each exact task that a simulator offers."""
    simulator, (template, table) = probe.backend, lower(circuit)
    if not isinstance(simulator, Simulator):
        return
    angles, states, last = table.evaluate(rows), true_states(circuit, rows), circuit.num_qubits - 1
    gram = abs(states @ states.conj().T) ** 2
    found: dict[str, tuple[Floats, Floats]] = {}
    if _offers(probe, "states"):
        own = simulator.states(template, angles)
        _require(own.shape == states.shape, f"{what}: states have the shape {own.shape}, not {states.shape}")
        found["overlaps with the true states"] = abs(np.sum(own * states.conj(), axis=1)), np.ones(len(rows))
    if _offers(probe, "overlaps"):
        found["Gram matrix"] = simulator.overlaps(template, angles), gram
        found["rectangular matrix"] = simulator.overlaps(template, angles[:1], angles), gram[:1]
    if _offers(probe, "expectations"):
        paulis = one_qubit_paulis(last + 1) + (Pauli((0, last), "XY"), Pauli((0, last), "ZZ")) * bool(last)
        applied = [circuit.then(*map(gate, pauli.letters.lower(), pauli.qubits)) for pauli in paulis]
        truth = np.einsum("prs,rs->rp", [true_states(each, rows) for each in applied], states.conj()).real
        found["expectations"] = simulator.expectations(template, angles, paulis), truth
    for name, (values, truth) in found.items():
        agree = values.shape == truth.shape and np.allclose(values, truth, atol=_EXACT_TOLERANCE, rtol=0)
        _require(agree, f"{what}: expected the {name}\n{truth.round(3)}\nbut got\n{values.round(3)}")


def _native_gates(probe: Probe) -> list[Gate]:
    """Each gate that the target offers, on the first qubits."""
    offered = [
        gate("mc" + name, *range(controls + kind.arity), angle=0.0 if kind.is_rotation else None)
        for name, kind in GATES.items()
        for controls in range(4)
    ]
    target = probe.target
    if target.gates is not None:
        unknown = target.gates - {g.label for g in offered} - NOT_GATES
        _require(not unknown, f"the target lists gates that the IR does not have: {sorted(unknown)}")
        offered = [g for g in offered if g.label in target.gates]
    widest = 2 if target.edges is not None else target.num_qubits or 5
    return [g for g in offered if len(g.qubits) <= widest]


def _every_gate_matches_its_matrix(probe: Probe) -> None:
    """Each gate stands between generic rotations, with a bound angle and then with a fixed one."""
    backend, rng = probe.backend, np.random.default_rng(0)
    for native in _native_gates(probe):
        width = len(native.qubits)
        # Controls start mostly at 1, so that what happens under them is seen.
        rows = np.column_stack([rng.uniform(1.0, 2.6, (3, 4 * width)), [0.9, -2.1, 4.4]])
        rows[:, : 4 * len(native.controls) : 4] = 2.2

        def layer(names: tuple[str, str], first: int, width: int = width) -> list[Gate]:
            return [gate(n, q, angle=Feature(4 * q + first + k)) for q in range(width) for k, n in enumerate(names)]

        angles: list[Feature | float | None] = [Feature(4 * width), 0.7] if native.kind.is_rotation else [None]
        tested = [Gate(native.name, native.targets, angle, native.controls) for angle in angles]
        circuit = probe.native(width, [*layer(("ry", "rz"), 0), *tested, *layer(("rz", "ry"), 2)])
        if isinstance(backend, Simulator):
            _compare_exact(probe, native.label, circuit, rows)
        else:
            _compare_counts(probe, native.label, circuit, tuple(range(width)), rows)


def _bits_follow_the_measured_order(probe: Probe) -> None:
    """Asymmetric states, an idle qubit, and qubits that are measured out of order or not at all."""
    width = min(4, probe.target.num_qubits or 4)
    busy = [qubit for qubit in range(width) if qubit != 1]
    circuit = probe.native(width, [gate("rx", qubit, angle=Feature(k)) for k, qubit in enumerate(busy)])
    rows = np.pi * np.eye(len(busy))
    for measured in tuple(range(width)), (width - 1, *range(width - 2)):
        _compare_counts(probe, f"measuring qubits {measured}", circuit, measured, rows)
    _compare_exact(probe, "bit order", circuit, rows)


def _slots_and_rows_keep_their_order(probe: Probe) -> None:
    """More than ten slots and rows, which names sorted as text would shuffle."""
    circuit = probe.native(1, [gate("ry" if slot % 2 else "rz", 0, angle=Feature(slot)) for slot in range(12)])
    _compare_counts(probe, "twelve slots", circuit, (0,), np.random.default_rng(1).uniform(-3, 3, (12, 12)))


def _one_rotation(probe: Probe) -> Circuit:
    return probe.native(1, [gate("rx", 0, angle=Feature(0))])


def _shots_add_up_within_the_limits(probe: Probe) -> None:
    if not _offers(probe, "samples"):
        return
    limits = probe.target.limits
    _require(limits.circuits_per_job >= 1 and limits.queued_jobs >= 1, f"{limits} allow no job")
    _require(1 <= limits.min_shots <= min(limits.shots_per_circuit, limits.shots_per_job), f"{limits} allow no shots")
    sizes = [(2, limits.min_shots), (3, probe.shots(101))]
    # Where a limit is small enough to reach, go one past it: the runner then sends work right up to it.
    sizes += [(limits.circuits_per_job + 1, probe.shots(10))] if limits.circuits_per_job <= 100 else []
    sizes += [(1, 2 * limits.shots_per_circuit)] if limits.shots_per_circuit <= 50_000 else []
    for circuits, shots in sizes:
        counts = probe.run(_one_rotation(probe), (0,), np.full((circuits, 1), 1.0), shots)
        _require(counts.tally.dtype.kind in "iu" and counts.tally.min() >= 0, "tallies are not whole numbers")
        _require(np.all(counts.shots == shots), f"asked for {shots} shots a circuit, but got {counts.shots}")


def _circuits_are_sampled_independently(probe: Probe) -> None:
    """Equal circuits must scatter as binomial draws do: not replayed, rounded or pooled."""
    if not _offers(probe, "samples"):
        return
    shots = probe.shots(400)
    ones = frequencies(probe.run(_one_rotation(probe), (0,), np.full((40, 1), np.pi / 2), shots))[:, 1]
    ratio = ones.var(ddof=1) * shots / max(ones.mean() * (1 - ones.mean()), 1e-9)
    _require(0.2 < ratio < 2.6, f"equal circuits scatter with {ratio:.2f} times the binomial variance")


def _seeds_repeat_and_differ(probe: Probe) -> None:
    backend = probe.backend
    if not isinstance(backend, Sampler) or probe.target.paid or not _offers(probe, "samples"):
        return
    layout = Layout([probe.place(_one_rotation(probe), (0,))], 1, probe.target)
    program, angles = backend.compile(layout.template, layout.measured), layout.table.evaluate(np.full((8, 1), 1.5))
    first, again, other = (
        frequencies(backend.sample(program, angles, probe.shots(500), seed)) for seed in (2**59, 2**59, 2**59 + 1)
    )
    _require(np.array_equal(first, again), "the same seed gave different counts")
    shifted = np.array_equal(first[1:], other[:-1])
    _require(not np.array_equal(first, other) and not shifted, "neighbouring seeds replay the same samples")


def _exact_results_agree_with_the_states(probe: Probe) -> None:
    if isinstance(probe.backend, Simulator):
        layer = [gate("ry", 0, angle=Feature(0)), gate("cx", 0, 2), gate("rz", 2, angle=Feature(1)), gate("sx", 2)]
        _compare_exact(probe, "two layers", probe.native(3, layer * 2), np.random.default_rng(2).uniform(-3, 3, (5, 2)))


def _a_key_leads_back_to_its_job(probe: Probe) -> None:
    device = probe.backend
    if not isinstance(device, QueuedDevice):
        return
    shots = probe.shots(10)
    # The submissions below bypass the runner, so this run first shows that the budget has room for them.
    probe.run(_one_rotation(probe), (0,), np.ones((2, 1)), shots)
    layout, key = Layout([probe.place(_one_rotation(probe), (0,))], 1, probe.target), secrets.token_hex(16)
    program, angles = device.compile(layout.template, layout.measured), layout.table.evaluate(np.ones((1, 1)))
    submit = partial(device.submit, program, angles, shots, key)
    _require(retried(device, lambda: device.find(key)) is None, "a key that was never submitted was found")
    handle = retried(device, submit)
    again = retried(device, submit if device.ignores_repeated_keys else partial(device.find, key))
    for started in {handle, again or handle}:
        retried(device, partial(device.cancel, started))
    device.finish()
    _require(isinstance(handle, str) and again == handle, "after a lost reply, the same key would make a second job")
    _require(retried(device, lambda: device.poll(handle)).state in set(JobState), "a cancelled job cannot be polled")


CHECKS = tuple(
    Check(run)
    for run in (
        _every_gate_matches_its_matrix,
        _bits_follow_the_measured_order,
        _slots_and_rows_keep_their_order,
        _shots_add_up_within_the_limits,
        _circuits_are_sampled_independently,
        _seeds_repeat_and_differ,
        _exact_results_agree_with_the_states,
        _a_key_leads_back_to_its_job,
    )
)
