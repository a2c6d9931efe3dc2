"""The compiler.

Two-qubit gates, depth and estimated error per kernel entry beside Qiskit's level 3 and pytket, compilation time, and
packing. The fault rate is ``-log(1 - estimated error)``, with relaxation while qubits idle.

The angles are symbols, as the overlap circuit is compiled once for a whole kernel matrix. Qiskit's count is the best
of five seeds, and its time is that of those five, which is what a user spends to get that count. pytket's count is the
better of two recipes. Where qkern itself asks Qiskit for a candidate, that time is the SDK's own and has its own row.
Qiskit may cancel the oracle queries of a Grover map, and qkern makes them all.

Qiskit ML transpiles once too, with symbols. Qiskit's lowest counts need numbers for angles, and so a transpilation
for each entry, which the rows for a whole job show.
"""

import sys
import time
from collections.abc import Iterator
from functools import cache, partial
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.harness import Row, best_time
from qkern import get_backend
from qkern.backend import Backend, Placed
from qkern.compile import compile_circuit, compile_overlap, two_qubit_depth
from qkern.compile.device import fault_rate
from qkern.feature_maps import GroverMap, PauliMap, ZZMap, from_qiskit
from qkern.ir import Circuit, Feature, Template, gate, lower

# Device, name, feature map, the least ratio to Qiskit's count, and the most gates that a path needs.
CASES = [
    *(
        (device, f"{n} linear", ZZMap().circuit(n), 2, 3 * (n - 1))
        for device, n in [("melbourne", 3), ("melbourne", 10), ("fez", 40)]
    ),
    *(
        (device, f"{n} full", ZZMap(entanglement="full").circuit(n), 2 if n >= 10 else 1.5, 3 * n * n - 2 * n - 3)
        for device, n in [("melbourne", 3), ("melbourne", 6), ("melbourne", 10), ("fez", 10), ("fez", 20)]
    ),
    ("essex", "5 linear", ZZMap().circuit(5), 1.5, None),
    ("essex", "5 full", ZZMap(entanglement="full").circuit(5), 1.5, None),
    ("fez", "8 circular", ZZMap(entanglement="circular").circuit(8), 1.5, None),
    ("fez", "8 Z, ZZ and ZZZ", PauliMap(["Z", "ZZ", "ZZZ"]).circuit(8), 1.5, None),
    ("melbourne", "Grover N=4", GroverMap(2).build(4), None, None),
    ("melbourne", "Grover N=8", GroverMap(2).build(8), 1.5, None),
    ("fez", "Grover N=16", GroverMap(4).build(16), 1.5, None),
]
_SEEDS = 5
_JOB_ENTRIES = 2380
"""Of 40 training and 40 test samples."""
_JOB_CASES = "3 linear on melbourne", "10 full on fez", "5 linear on essex", "Grover N=8 on melbourne"


def rows() -> Iterator[Row]:
    from qiskit_ibm_runtime import fake_provider

    from qkern_qiskit.to_qiskit import dump_qiskit

    fakes = {
        "melbourne": fake_provider.FakeMelbourneV2(),
        "essex": fake_provider.FakeEssexV2(),
        "fez": fake_provider.FakeFez(),
    }
    backends = {device: get_backend(f"ibm:{device}") for device in fakes}
    for device, name, circuit, must, most in CASES:
        template, job = lower(circuit)[0], f"{name} on {device}"
        source = dump_qiskit(_overlap(template))
        source.measure_all()
        best_of_seeds = partial(_qiskit_best, source, fakes[device].target)
        ours, theirs = compile_overlap(template, backends[device])[0], _placed(best_of_seeds())
        yield _gates_row(job, ours, theirs, must, most)
        yield _error_row(job, ours, theirs, backends[device])
        if name.endswith("full") and template.num_qubits <= 10:
            count, depth = _pytket_size(circuit, backends[device])
            note = f"depth {two_qubit_depth(ours.circuit)} against {depth}"
            gates = ours.circuit.count_entangling()
            yield Row(f"Two-qubit gates, {job}", gates, "pytket", count, "gates", 2 if must == 2 else 1, note=note)
        seconds = best_time(best_of_seeds, seconds=0.2, warm_up=False)
        yield from _compile_times(job, template, backends[device], seconds)
        if job in _JOB_CASES:
            yield _whole_job(job, template, backends[device], source, fakes[device].target)
    yield from _wide_rows(backends["fez"], fakes["fez"].target)
    for device in "melbourne", "fez":
        yield from _imported_counts(device, backends[device], fakes[device].target)
    template = lower(ZZMap().circuit(3))[0]
    for device, least in ("melbourne", 5), ("fez", 23):
        copies = len(compile_overlap(template, backends[device], "all"))
        yield Row(f"Circuits per 3-qubit entry, packed on {device}", 1 / copies, "unpacked", 1, "circuits", least - 0.5)


def _gates_row(job: str, ours: Placed, theirs: Placed, must: float | None, most: int | None = None) -> Row:
    counts = [placed.circuit.count_entangling() for placed in (ours, theirs)]
    note = f"depth {two_qubit_depth(ours.circuit)} against {two_qubit_depth(theirs.circuit)}"
    return Row(f"Two-qubit gates, {job}", counts[0], "Qiskit level 3", counts[1], "gates", must, most, note)


def _error_row(job: str, ours: Placed, theirs: Placed, backend: Backend) -> Row:
    rates = [fault_rate(placed, backend.target) for placed in (ours, theirs)]
    return Row(f"Fault rate, {job}", rates[0], "Qiskit level 3", rates[1], "faults", 1)


def _wide_rows(backend: Backend, target: Any) -> Iterator[Row]:
    """Chains that fill most of a Heron, and a map on all of its working graph followed by a change of basis."""
    from qkern_qiskit.to_qiskit import dump_qiskit

    for n in 80, 100, 135:
        template, job = lower(ZZMap().circuit(n))[0], f"{n} linear on fez"
        ours = compile_overlap(template, backend)[0]
        yield Row(f"Two-qubit depth, {job}", two_qubit_depth(ours.circuit), unit="layers", at_most=14)
        if n == 80:
            theirs = _placed(_qiskit_best(dump_qiskit(_overlap(template)).measure_all(inplace=False), target, seeds=1))
            yield _gates_row(job, ours, theirs, 2, int(5.3 * (n - 1)))
            yield _error_row(job, ours, theirs, backend)
    n = len({qubit for edge in backend.target.edges or () for qubit in edge})
    bases = [gate("rx", qubit, angle=Feature(n + qubit)) for qubit in range(n)]
    circuit, job = (
        ZZMap(3, "ibm:fake_fez").circuit(n).then(*bases),
        f"three repetitions on the {n} working qubits of fez",
    )
    compiled = partial(compile_circuit, circuit, tuple(range(n)), backend)
    yield Row(f"Two-qubit depth, {job}", two_qubit_depth(compiled()[0].circuit), unit="layers", at_most=13)
    yield Row(f"Compile {job}", best_time(compiled, seconds=0.2, warm_up=False), at_most=2)


def _imported_counts(device: str, backend: Backend, target: Any) -> Iterator[Row]:
    """Circuits from Qiskit's library, against the better of its counts with symbols and with numbers for angles."""
    from qiskit import QuantumCircuit
    from qiskit.circuit import ParameterVector, library

    turns = library.n_local(8, "ry", [], reps=0)
    many_controls = QuantumCircuit(9).compose(turns).compose(library.MCXGate(7), range(8)).compose(turns)
    circuits = {
        "efficient_su2, 5 circular": library.efficient_su2(5, reps=2, entanglement="circular"),
        "real_amplitudes, 4 full": library.real_amplitudes(4, reps=2, entanglement="full"),
        "pauli_feature_map, 4 Z and YY": library.pauli_feature_map(4, paulis=["Z", "YY"]),
        "X with 7 controls and a spare qubit": many_controls,
    }
    for name, circuit in circuits.items():
        size, theirs = circuit.num_parameters, []
        symbols = ParameterVector("a", size), ParameterVector("b", size)
        for x, y in symbols, np.random.default_rng(0).uniform(0.1, 3, (2, size)):
            source = circuit.assign_parameters(x).compose(circuit.assign_parameters(y).inverse())
            theirs.append(_placed(_qiskit_best(source.measure_all(inplace=False), target)))
        ours = compile_overlap(lower(from_qiskit(circuit).source)[0], backend)[0]
        yield _gates_row(
            f"{name} on {device}", ours, min(theirs, key=lambda placed: placed.circuit.count_entangling()), 1
        )


def _overlap(template: Template) -> Circuit:
    second = template.circuit.bind([Feature(template.num_slots + k) for k in range(template.num_slots)])
    return template.circuit.then(second.inverse())


def _qiskit_best(source: Any, target: Any, seeds: int = _SEEDS) -> Any:
    """The transpiled circuit with the fewest two-qubit gates."""
    from qiskit.transpiler import generate_preset_pass_manager

    managers = (generate_preset_pass_manager(3, target=target, seed_transpiler=seed) for seed in range(seeds))
    return min((manager.run(source) for manager in managers), key=lambda result: result.num_nonlocal_gates())


def _placed(transpiled: Any) -> Placed:
    """Qiskit's circuit for counting and timing, with 1 for every angle."""
    gates, measured = [], []
    for instruction in transpiled.data:
        qubits = [transpiled.find_bit(qubit).index for qubit in instruction.qubits]
        if instruction.name == "measure":
            measured += qubits
        elif instruction.name in ("u1", "u2", "u3"):  # no, one and two pulses
            gates += [gate("sx", *qubits)] * (int(instruction.name[1]) - 1)
        elif instruction.name != "barrier":
            gates.append(gate(instruction.name, *qubits, angle=1.0 if instruction.params else None))
    return Placed(Circuit(transpiled.num_qubits, gates), tuple(measured))


def _compile_times(job: str, template: Template, backend: Backend, theirs: float) -> Iterator[Row]:
    """The whole time if Qiskit is not asked for a candidate, and else qkern's share and the whole."""
    peer, route, waits = "Qiskit level 3, five seeds", backend.route, []

    def timed_route(circuit: Circuit, measured: tuple[int, ...]) -> Any:
        start = time.perf_counter()
        placements = route(circuit, measured)
        waits.append(time.perf_counter() - start)
        return placements

    with patch.object(backend, "route", timed_route):
        total = best_time(partial(_compile_afresh, template, backend), seconds=0.3, warm_up=False)
    if not waits:
        yield Row(f"Compile {job}", total, peer, theirs)
        return
    yield Row(f"Compile {job}: qkern's share", total - min(waits), peer, theirs)
    note = f"{min(waits) / total:.0%} of ours is Qiskit's transpiler, which qkern runs so as never to need more gates"
    yield Row(f"Compile {job}: with the SDK's share", total, peer, theirs, must=None, note=note)


def _whole_job(job: str, template: Template, backend: Backend, source: Any, target: Any) -> Row:
    """From each entry's angles to those of its native gates."""
    from qiskit.transpiler import generate_preset_pass_manager

    angles = np.random.default_rng(0).uniform(0.1, 3, (_JOB_ENTRIES, 2 * template.num_slots))
    manager = generate_preset_pass_manager(3, target=target, seed_transpiler=0)
    ours = best_time(lambda: lower(_compile_afresh(template, backend).circuit)[1].evaluate(angles), warm_up=False)
    one = best_time(lambda: manager.run(source.assign_parameters(angles[0])), seconds=0.2)
    name, peer = f"Compile {_JOB_ENTRIES:,} entries, {job}", "Qiskit level 3, one seed for each bound entry"
    return Row(name, ours, peer, one * _JOB_ENTRIES, note="peer scaled from one entry")


def _compile_afresh(template: Template, backend: Backend) -> Placed:
    """Compile with nothing remembered from an earlier time."""
    for cached in _caches():
        cached.cache_clear()
    return compile_overlap(template, backend)[0]


@cache
def _caches() -> list[Any]:
    import qkern_qiskit.routing

    modules = [qkern_qiskit.routing, *(m for name, m in sys.modules.items() if name.startswith("qkern.compile."))]
    return [value for module in modules for value in vars(module).values() if hasattr(value, "cache_clear")]


def _pytket_size(circuit: Circuit, backend: Backend) -> tuple[int, int]:
    """Its two-qubit gates and depth, with numbers for angles, which can only help it."""
    from pytket import passes
    from pytket.architecture import Architecture
    from pytket.extensions.qiskit.qiskit_convert import qiskit_to_tk

    from qkern_qiskit.to_qiskit import dump_qiskit

    x, y = np.random.default_rng(0).uniform(0.1, 3, (2, circuit.num_features)).tolist()
    source = dump_qiskit(Circuit(circuit.num_qubits, circuit.bind(x).then(circuit.bind(y).inverse()).gates()))
    wiring = Architecture(sorted(backend.target.edges or ()))

    def count(first: Any) -> tuple[int, int]:
        compiled = qiskit_to_tk(source)
        compiled.measure_all()
        steps = [first, passes.DefaultMappingPass(wiring), passes.DecomposeSwapsToCXs(wiring)]
        passes.SequencePass([*steps, passes.FullPeepholeOptimise(allow_swaps=False)]).apply(compiled)
        return compiled.n_2qb_gates(), compiled.depth_2q()

    return min(count(passes.FullPeepholeOptimise()), count(passes.GreedyPauliSimp()))
