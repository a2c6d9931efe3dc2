"""Two-qubit gates per kernel entry beside Qiskit's level 3 and pytket, compilation time, and packing.

The angles are symbols, as the overlap circuit is compiled once for a whole kernel matrix. Qiskit's count is
the best of several seeds and its time that of one; pytket's is the better of two recipes.
"""

import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

from benchmarks.harness import Row, best_time
from qkern import get_backend
from qkern.backend import Backend
from qkern.compile import compile_overlap
from qkern.feature_maps import GroverMap, PauliMap, ZZMap
from qkern.ir import Circuit, Feature, Template, lower

# Device, name, feature map, the least ratio to Qiskit's count, and the most gates that a path needs.
CASES = [
    *(
        (device, f"{n} linear", ZZMap().circuit(n), 1.5, 4 * (n - 1))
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
    ("melbourne", "Grover N=4", GroverMap(2).build(4), 1.5, None),
    ("melbourne", "Grover N=8", GroverMap(2).build(8), 1.5, None),
    ("fez", "Grover N=16", GroverMap(4).build(16), 1.5, None),
]
_SEEDS = 5


def rows() -> Iterator[Row]:
    from qiskit.transpiler import generate_preset_pass_manager
    from qiskit_ibm_runtime import fake_provider

    from qkern_ibm.to_qiskit import dump_qiskit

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
        managers = [generate_preset_pass_manager(3, fakes[device], seed_transpiler=seed) for seed in range(_SEEDS)]
        counts = [manager.run(source).num_nonlocal_gates() for manager in managers]
        ours = compile_overlap(template, backends[device])[0].circuit.count_entangling()
        yield Row(f"Two-qubit gates, {job}", ours, "Qiskit level 3", min(counts), "gates", must, most)
        if name.endswith("full") and template.num_qubits <= 10:
            theirs = _pytket_count(circuit, backends[device])
            yield Row(f"Two-qubit gates, {job}", ours, "pytket", theirs, "gates", 2 if must == 2 else 1)
        yield Row(
            f"Compile {job}",
            best_time(partial(_compile_afresh, template, backends[device]), seconds=0.2, warm_up=False),
            "Qiskit level 3",
            best_time(partial(managers[0].run, source), seconds=0.2, warm_up=False),
            must=None,
            note="" if most else "ours includes Qiskit's candidates, where they might win",
        )
    template = lower(ZZMap().circuit(3))[0]
    for device, least in ("melbourne", 5), ("fez", 23):
        copies = len(compile_overlap(template, backends[device], "all"))
        yield Row(f"Circuits per 3-qubit entry, packed on {device}", 1 / copies, "unpacked", 1, "circuits", least - 0.5)


def _overlap(template: Template) -> Circuit:
    second = template.circuit.bind([Feature(template.num_slots + k) for k in range(template.num_slots)])
    return template.circuit.then(second.inverse())


def _compile_afresh(template: Template, backend: Backend) -> None:
    """Compile with nothing remembered from an earlier time."""
    for name, module in list(sys.modules.items()):
        for value in vars(module).values() if name.startswith("qkern.compile.") else ():
            if hasattr(value, "cache_clear"):
                value.cache_clear()
    compile_overlap(template, backend)


def _pytket_count(circuit: Circuit, backend: Backend) -> int:
    """With numbers for angles, which can only help it."""
    import numpy as np
    from pytket import passes
    from pytket.architecture import Architecture
    from pytket.extensions.qiskit import qiskit_to_tk

    from qkern_ibm.to_qiskit import dump_qiskit

    x, y = np.random.default_rng(0).uniform(0.1, 3, (2, circuit.num_features)).tolist()
    source = dump_qiskit(Circuit(circuit.num_qubits, circuit.bind(x).then(circuit.bind(y).inverse()).gates()))
    wiring = Architecture(sorted(backend.target.edges or ()))

    def count(first: Any) -> int:
        compiled = qiskit_to_tk(source)
        compiled.measure_all()
        steps = [first, passes.DefaultMappingPass(wiring), passes.DecomposeSwapsToCXs(wiring)]
        passes.SequencePass([*steps, passes.FullPeepholeOptimise(allow_swaps=False)]).apply(compiled)
        return int(compiled.n_2qb_gates())

    return min(count(passes.FullPeepholeOptimise()), count(passes.GreedyPauliSimp()))
