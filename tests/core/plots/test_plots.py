"""The plots, the page that holds them, and the study of Table 1."""

import base64
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.pipeline import make_pipeline

from qkern import QSVC, QSVR, FidelityKernel, diagnose, plots
from qkern.feature_maps import AngleMap, ZZMap
from qkern.studies.entangled import PAPER_PIPELINE, Split, breast_cancer, table1, zz_family

X = np.random.default_rng(0).uniform(-1, 1, (30, 2))


@pytest.fixture
def ax():
    return Figure().subplots()


def test_the_page_keeps_text_as_text_and_requests_nothing():
    names, labels = [r"$\frac$", "<i>&\x07"], np.where(X[:, 0] > 0, "_$5 or $6", "<b>\u732b</b>")
    found = diagnose(FidelityKernel(ZZMap()), pd.DataFrame(4 * X, columns=names), labels, title="<script>{{ 7 * 7 }}")
    page = found.to_html()
    assert "<h1>&lt;script&gt;{{ 7 * 7 }}</h1>" in page
    assert not re.search(r"<script|<i>|<b>|https?:|url\(", page)
    assert all(target.startswith("data:") for target in re.findall(r'(?:src|href)="([^"]*)', page))
    pictures = dict(re.findall(r'alt="([^"]*)" src="data:image/svg\+xml;base64,([^"]*)', page))
    assert list(pictures) == ["Gram matrix", "Decision boundary", "Bandwidth sweep", "Spectrum", "Circuit"]
    texts = {title: set(ElementTree.fromstring(base64.b64decode(data)).itertext()) for title, data in pictures.items()}
    assert texts["Gram matrix"] >= set(labels)
    assert texts["Decision boundary"] >= {*labels, names[0], "<i>& "}


def test_the_gram_matrix_is_sorted_by_class(ax):
    labels = np.arange(6) % 2
    assert plots.plot_gram(labels[:, None] == labels, labels, ax=ax) is ax
    assert np.array_equal(ax.images[0].get_array(), np.kron(np.eye(2), np.ones((3, 3))))


def test_the_boundary_lies_where_the_model_puts_it(ax):
    labels = np.where(X[:, 1] > 0, "up", "down")
    plots.plot_decision_boundary(QSVC(FidelityKernel(AngleMap()), C=100).fit(X, labels), X, labels, ax=ax)
    regions = ax.images[0].get_array()
    assert (ax.images[0].origin, regions[:50].max(), regions[-50:].min()) == ("lower", 0, 1)


@pytest.mark.parametrize("width", [1, 2, 4])
@pytest.mark.parametrize("learner", [QSVC, QSVR])
def test_boundaries_show_every_sample_at_any_width(learner, width, ax):
    rows = np.random.default_rng(0).normal(size=(20, width))
    targets = np.sign(rows[:, 0])
    plots.plot_decision_boundary(learner(FidelityKernel(AngleMap())).fit(rows, targets), rows, targets, ax=ax)
    assert sum(len(dots.get_offsets()) for dots in ax.collections) == 20


def test_a_boundary_spends_no_shots(ax):
    model = make_pipeline(QSVC(FidelityKernel(ZZMap(), shots=10))).fit(X, X[:, 0] > 0)
    with pytest.raises(ValueError, match="would spend shots"):
        plots.plot_decision_boundary(model, X, X[:, 0] > 0, ax=ax)


def test_circuits_name_what_gates_read_and_say_when_they_are_cut(ax):
    plots.plot_circuit(ZZMap(reps=1).circuit(2), ax=ax)
    assert [text.get_text() for text in ax.texts] == ["h", "h", "rz\nx0", "rz\nx1", "rzz\nx0 x1"]
    assert "first 12 of 30 qubits" in plots.plot_circuit(ZZMap().circuit(30), ax=Figure().subplots()).get_xlabel()


def test_a_simulator_has_no_layout(ax):
    with pytest.raises(ValueError, match="no fixed wiring"):
        plots.plot_layout(FidelityKernel(), X, ax=ax)


def test_table1(tmp_path):
    (table,) = table1(tmp_path, quick=True).values()
    rows = table.set_index(["data", "kernel"]).sort_index()
    assert rows.loc[("ad hoc 3", "ZZ linear"), "error"].item() < 0.03
    assert rows.loc[("breast cancer", "ZZ linear"), "tuned"].item() < 0.1
    assert rows.loc[("breast cancer", "ZZ linear"), "error"].item() > 0.12
    assert rows.loc["Ising", "tuned"].max() < 0.12
    assert (tmp_path / "table1.png").stat().st_size > 10_000


def test_the_studies_tune_on_training_rows_alone():
    split = breast_cancer(40, 40, 0)
    spoilt = Split(np.vstack([split.X[:40], 9 * split.X[40:]]), np.append(split.y[:40], 1 - split.y[40:]), 40)
    first, second = (each.prepared(PAPER_PIPELINE) for each in (split, spoilt))
    assert np.allclose(first.X[:40], second.X[:40])
    assert first.tuned(zz_family(ZZMap(), first.X)) == second.tuned(zz_family(ZZMap(), second.X))
