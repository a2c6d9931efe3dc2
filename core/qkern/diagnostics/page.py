"""A diagnosis as one HTML page."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import matplotlib.style
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from qkern import plots
from qkern.diagnostics.measures import rounded
from qkern.kernels.base import take
from qkern.kernels.quantum import QuantumKernel
from qkern.learn.svc import QSVC
from qkern.learn.svm import QSVR

_SQUARE, _WIDE = (4.8, 3.9), (10.0, 3.9)
# Text stays text, so the browser's fonts show any script. The salt makes the same findings give the same page.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "qkern", "font.family": "sans-serif"}


def render(diagnosis: Any) -> str:
    """The page for a ``Diagnosis``."""
    environment = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        pictures = list(_pictures(diagnosis, diagnosis.exhibits))
    template = environment.get_template("page.html.jinja")
    return template.render(found=diagnosis, pictures=pictures, rounded=rounded)


def _pictures(diagnosis: Any, exhibits: Any) -> Iterator[dict[str, Any]]:
    problem, exact, samples, names = exhibits.problem, exhibits.exact, exhibits.samples, exhibits.names
    caption = "At the bandwidth as given, sorted by target. A useful kernel is brighter between samples of like target."
    yield _picture("Gram matrix", caption, partial(plots.plot_gram, exhibits.gram, problem.y, task=problem.task))
    if exact is not None and exact.numeric:
        C, caption = diagnosis.comparison["quantum"].best["C"], "The quantum SVM at its best setting."
        if problem.task == "regression":
            title, y, model = "Prediction", problem.y, QSVR(exhibits.tuned, C=C * problem.y.std())
        else:
            title, y, model = "Decision boundary", problem.y.astype(str), QSVC(exhibits.tuned, C=C)
        model.fit(samples, y, problem.objective.weights)
        if len(names) > 2:
            caption += " It is a slice through the mean; the samples are projected onto it, so some seem misplaced."
        with suppress(ValueError):  # the kernel accepts only some points, such as positions, and so no grid
            yield _picture(
                title, caption, partial(plots.plot_decision_boundary, model, samples, y, feature_names=names)
            )
    if diagnosis.sweep:
        caption = "Ordinary cross-validation at the best C. Its peak is optimistic, unlike the nested scores above."
        yield _picture("Bandwidth sweep", caption, partial(plots.plot_sweep, diagnosis))
    caption = "A flat spectrum memorises the rows; one that drops at once can express only a few functions."
    yield _picture("Spectrum", caption, partial(plots.plot_spectrum, exhibits.gram))
    if isinstance(exact, QuantumKernel):
        feature_map, sample = exact.resolved_map(), take(samples, slice(1))
        features = feature_map.encode(sample)
        template = feature_map.angles(features)[0]
        circuit = feature_map.lowered(features.shape[1]).circuit if feature_map.numeric else template.circuit
        caption = "The feature map before compilation, with the encoded features x and weights w of each gate."
        height = min(5.2, 0.6 + 0.6 * circuit.num_qubits)
        yield _picture("Circuit", caption, partial(plots.plot_circuit, circuit), (_WIDE[0], height))
        if exhibits.on_device.opened_backend().target.edges:
            caption = "Where the compiled circuit would run. Each colour is a region that measures its own entry."
            yield _picture("Device layout", caption, partial(plots.plot_layout, exhibits.on_device, sample), _WIDE)


def _picture(title: str, caption: str, draw: Callable[..., object], size: tuple[float, float] = _SQUARE) -> Any:
    figure, image, wide = Figure(figsize=size, layout="constrained"), io.BytesIO(), size != _SQUARE
    draw(ax=figure.subplots())
    figure.savefig(image, format="svg", metadata={"Date": None}, bbox_inches="tight" if wide else None)
    source = f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
    return {"title": title, "caption": caption, "source": source, "wide": wide}
