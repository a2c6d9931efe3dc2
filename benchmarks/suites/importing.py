"""Reading OpenQASM 3, from the text to a feature map, beside Qiskit's importer from the text to a circuit."""

from collections.abc import Iterator

import numpy as np

from benchmarks.harness import Row, best_time
from qkern.feature_maps import ZZMap, from_qasm
from qkern.testing import simulate


def rows() -> Iterator[Row]:
    from qiskit import qasm3
    from qiskit.circuit.library import efficient_su2
    from qiskit.quantum_info import Statevector

    programs = {
        "Qiskit's ansatz": qasm3.dumps(efficient_su2(3, reps=1)),
        "Qiskit's ansatz, deep": qasm3.dumps(efficient_su2(8, reps=43)),
        "qkern's ZZ map": ZZMap(reps=19, entanglement="full").circuit(9).to_qasm(),
    }
    for name, text in programs.items():
        theirs, ours = qasm3.loads(text), from_qasm(text).source
        angles = [0.3] * ours.num_features
        assert abs(np.vdot(simulate(ours.bind(angles)), Statevector(theirs.assign_parameters(angles)).data)) > 1 - 1e-9
        seconds = best_time(lambda text=text: qasm3.loads(text), warm_up=False)
        job = f"from_qasm, {name}, {theirs.size():,} gates"
        yield Row(job, best_time(lambda text=text: from_qasm(text)), "qiskit.qasm3.loads", seconds)
