"""The command line and imports.

Each figure is a whole new process, with compiled code already cached. The peer is a script that does the same job with
pandas and Qiskit ML's statevector kernel: breast cancer from a CSV file, reduced to 8 qubits. On both sides most of the
time goes to importing scikit-learn, which the second row shows.
"""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer

from benchmarks.harness import Row, best_time
from qkern.cli.data.dataset import open_table, training_set
from qkern.cli.data.table import Reading

QKERN = str(Path(sys.executable).with_name("qkern"))
PEER = "a Qiskit ML script"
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
    print(pd.Series(svc.predict(kernel.evaluate(0.03 * prepare.transform(X[:100]), rows))).to_csv(index=False))
"""


def process_time(folder: str, *words: str, warm_up: bool = False) -> float:
    run = partial(subprocess.run, words, cwd=folder, check=True, capture_output=True)
    return best_time(run, seconds=1, warm_up=warm_up)


def reading(folder: str) -> Iterator[Row]:
    path = str(Path(folder, "large.csv"))
    for count in 10_000, 100_000:
        frame = pd.DataFrame(np.random.default_rng(0).normal(size=(count, 10)), columns=list("abcdefghij"))
        frame.assign(target=frame.a > 0).to_csv(path, index=False)

        def ours() -> None:
            table = open_table(path, Reading())
            training_set(table, None, target="target", needs_target=True, task=None, features=(), drop=())

        peer = best_time(partial(pd.read_csv, path))
        note = "qkern also finds the layout and checks every cell"
        yield Row(f"Read a CSV file, {count:,} x 10", best_time(ours), "`pandas.read_csv`", peer, must=None, note=note)


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        timed, python = partial(process_time, folder), (sys.executable, "-c")
        frame = load_breast_cancer(as_frame=True).frame
        frame.to_csv(Path(folder, "data.csv"), index=False)
        frame[:100].to_csv(Path(folder, "new.csv"), index=False)
        job = ["data.csv", "--qubits", "8", "--map", "zz", "--bandwidth", "0.03"]

        theirs = timed(*python, "from qiskit_machine_learning.algorithms import QSVC")
        yield Row("`import qkern`", timed(*python, "import qkern"), "importing Qiskit ML's `QSVC`", theirs)
        ours, floor = timed(*python, "from qkern import QSVC"), timed(*python, "import sklearn.svm")
        note = "any scikit-learn estimator pays the peer's time"
        yield Row("`from qkern import QSVC`", ours, "`import sklearn.svm`", floor, must=0.8, note=note)
        yield Row("`qkern --help`", timed(QKERN, "--help"), at_most=0.3)
        ours = timed(QKERN, "fit", *job, "-o", "model.qkm", warm_up=True)
        yield Row("`qkern fit`", ours, PEER, timed(*python, SCRIPT, "fit"))
        ours = timed(QKERN, "predict", "model.qkm", "new.csv")
        yield Row("`qkern predict`, 100 rows", ours, PEER, timed(*python, SCRIPT, "predict"))
        yield Row("`qkern kernel`", timed(QKERN, "kernel", *job))
        yield Row("`qkern plan`, 1,024 shots", timed(QKERN, "plan", *job, "--shots", "1024"))
        yield from reading(folder)
