"""Draws images/overview.png from qkern's own output: ``python docs/make_overview.py``. It needs the ibm extra."""

from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image
from sklearn.datasets import make_moons

from qkern import QSVC, FidelityKernel, plots
from qkern.feature_maps import ZZMap

X, y = make_moons(120, noise=0.15, random_state=0)
X, y = X[X[:, 0].argsort()], y[X[:, 0].argsort()]
model = QSVC(C=10).fit(X, y)

figure = Figure(figsize=(12, 3.8), layout="constrained")
gram, boundary, layout = figure.subplots(1, 3, width_ratios=[1, 1, 1.5])
plots.plot_gram(model.kernel_(X), y, ax=gram).set_title("Quantum kernel of two moons")
plots.plot_decision_boundary(model, X, y, ax=boundary).set(
    title="Its decision boundary", xticks=[], yticks=[], xlabel="", ylabel=""
)
packed = FidelityKernel(ZZMap(n_qubits=8), backend="ibm:fake_fez", pack=True)
plots.plot_layout(packed, X, ax=layout).set_title(
    f"{packed.plan(X[:9]).entries_per_circuit} kernel entries in one circuit"
)

boundary.set_box_aspect(1)
layout.set_box_aspect(1 / 1.5)
layout.set_adjustable("datalim")

path = Path(__file__).parent / "images" / "overview.png"
path.parent.mkdir(exist_ok=True)
figure.savefig(path, dpi=125)
Image.open(path).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=2).save(path, optimize=True)
