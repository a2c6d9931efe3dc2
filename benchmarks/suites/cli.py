"""The command line and imports.

Each figure is a whole new process, with bytecode and compiled code already cached. The peer is a script that does the
same job with pandas and Qiskit ML's statevector kernel: breast cancer from a CSV file, reduced to 8 qubits. A job whose
time is nearly all a library's own is held to that library's time plus 30%. For a command, that is a process that only
imports scikit-learn, pandas and Numba, with garbage collection held back as qkern holds it.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from pyarrow import csv as arrow_csv
from sklearn.datasets import load_breast_cancer

from benchmarks.harness import Row, best_time, times_in_turn
from qkern.io.tables import Reading
from qkern.io.tables.dataset import Dataset, training_set
from qkern.io.tables.sources import open_table

QKERN = str(Path(sys.executable).with_name("qkern"))
PEER = "a Qiskit ML script"
PLUS_30_PERCENT = 1 / 1.3
IMPORTS = """
import gc; gc.disable()
import numba, pandas, sklearn.decomposition, sklearn.pipeline, sklearn.svm
numba.core.registry.cpu_target.target_context.refresh()  # as for any compiled function
gc.freeze()
"""
BELL = 'OPENQASM 2.0; include "qelib1.inc"; qreg q[2]; creg c[2]; h q[0]; cx q[0], q[1]; measure q -> c;'
AER = (
    "import qiskit.qasm2 as q, qiskit_aer as a; print(a.AerSimulator().run(q.load('bell.qasm')).result().get_counts())"
)
SCRIPT = """
import sys, pickle, numpy as np, pandas as pd
from qiskit.circuit.library import zz_feature_map
from qiskit_machine_learning.kernels import FidelityStatevectorKernel
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
X = pd.read_csv("data.csv")
y = X.pop("target")
kernel = FidelityStatevectorKernel(feature_map=zz_feature_map(8, entanglement="linear"))
if sys.argv[1] == "fit":
    prepare = make_pipeline(StandardScaler(), PCA(8))
    rows = 0.03 * prepare.fit_transform(X)
    with open("model.pickle", "wb") as file:
        pickle.dump((prepare, rows, SVC(kernel="precomputed").fit(kernel.evaluate(rows), y)), file)
else:
    with open("model.pickle", "rb") as file:
        prepare, rows, svc = pickle.load(file)
    pd.Series(svc.predict(kernel.evaluate(0.03 * prepare.transform(X[:100]), rows))).to_csv("theirs.csv", index=False)
"""


def process(folder: str, *words: str) -> Callable[[], object]:
    # The libraries' bytecode was written when they were installed, but that of a checkout only when it first runs.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    return partial(subprocess.run, words, cwd=folder, env=environment, check=True, capture_output=True)


def process_time(folder: str, *words: str, seconds: float = 1.0) -> float:
    return best_time(process(folder, *words), seconds=seconds, warm_up=False)


def read(path: str) -> Dataset:
    options = Reading(target="target", task="classification")
    return training_set(open_table(path, options), options, needs_target=True)


def reading(folder: str) -> Iterator[Row]:
    path = str(Path(folder, "large.csv"))
    for count in 10_000, 300_000:
        frame = pd.DataFrame(np.random.default_rng(0).normal(size=(count, 10)), columns=list("abcdefghij"))
        frame.assign(target=frame.a > 0).to_csv(path, index=False)
        np.testing.assert_array_equal(read(path).X, frame)
        ours, peer, arrow = (best_time(partial(reader, path)) for reader in (read, pd.read_csv, arrow_csv.read_csv))
        note = f"qkern also finds the layout and checks every cell; Arrow's reader alone takes {arrow:.3f} s"
        yield Row(f"Read a CSV file, {count:,} x 10", ours, "`pandas.read_csv`", peer, must=PLUS_30_PERCENT, note=note)


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        timed, python = partial(process_time, folder), (sys.executable, "-c")
        frame = load_breast_cancer(as_frame=True).frame
        frame.to_csv(Path(folder, "data.csv"), index=False)
        frame[:100].to_csv(Path(folder, "new.csv"), index=False)
        job = ["data.csv", "--qubits", "8", "--map", "zz", "--bandwidth", "0.03"]
        fit, predict = (
            ("fit", *job, "--no-balance", "-o", "model.qkm"),
            ("predict", "model.qkm", "new.csv", "-o", "ours.csv"),
        )
        timed(QKERN, *fit, seconds=0)  # fills the caches

        theirs = timed(*python, "from qiskit_machine_learning.algorithms import QSVC")
        ours = timed(*python, "import qkern", seconds=0.3)
        yield Row("`import qkern`", ours, "importing Qiskit ML's `QSVC`", theirs)
        ours, floor = timed(*python, "from qkern import QSVC"), timed(*python, "import sklearn.svm")
        note = "any scikit-learn estimator pays the peer's time"
        yield Row("`from qkern import QSVC`", ours, "`import sklearn.svm`", floor, must=PLUS_30_PERCENT, note=note)
        yield Row("`qkern --help`", timed(QKERN, "--help", seconds=0.3), at_most=0.3)
        yield Row("`qkern fit`", timed(QKERN, *fit), PEER, timed(*python, SCRIPT, "fit"))
        note = f"{PEER} takes {timed(*python, SCRIPT, 'predict'):.2f} s"
        commands = {
            "`qkern predict`, 100 rows": predict,
            "`qkern kernel`": ("kernel", *job),
            "`qkern features`": ("features", *job),
            "`qkern plan`, 1,024 shots": ("plan", *job, "--shots", "1024"),
        }
        runs = [process(folder, QKERN, *words) for words in commands.values()]
        floor, *times = times_in_turn(process(folder, *python, IMPORTS), *runs)
        np.testing.assert_array_equal(*(pd.read_csv(Path(folder, f"{side}.csv")) for side in ("ours", "theirs")))
        for (name, words), ours in zip(commands.items(), times, strict=True):
            yield Row(
                name, ours, "importing the libraries", floor, must=PLUS_30_PERCENT, note=note * (words is predict)
            )
        Path(folder, "bell.qasm").write_text(BELL)
        ours, theirs = timed(QKERN, "run", "bell.qasm"), timed(*python, AER)
        yield Row(
            "`qkern run`, a Bell pair", ours, "an Aer script", theirs, must=PLUS_30_PERCENT, note="both are imports"
        )
        timed(QKERN, "run", "bell.qasm", "--journal", "run.qkj", seconds=0)
        detached = timed(QKERN, "run", "bell.qasm", "--journal", "run.qkj", "--detach")
        yield Row("`qkern run --detach`, from a journal", detached, "`qkern run`", ours, must=None)
        yield Row("`qkern jobs`", timed(QKERN, "jobs", "--journal", "run.qkj"), at_most=0.5)
        yield from reading(folder)
