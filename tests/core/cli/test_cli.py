import json
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from qkern import FidelityKernel
from qkern.backend import Plugin, registry
from qkern.cli import output
from qkern.feature_maps import ZZMap
from support.backends import MemoryDevice
from support.commands import answer, rows, run

X, Y = (part[::5] for part in load_iris(return_X_y=True))
FRAME = pd.DataFrame(X, columns=list("abcd")).assign(kind=np.array(["rosé", "007", "NA"])[Y])


@pytest.fixture(autouse=True)
def data_file(working_folder):
    FRAME.to_csv("data.csv", index=False)


def test_evaluate_scores_both_learners_on_the_same_folds():
    result = answer("evaluate iris")
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    expected = cross_val_score(make_pipeline(StandardScaler(), SVC()), *load_iris(return_X_y=True), cv=folds)
    assert result["rbf"]["scores"] == pytest.approx(expected.tolist())
    assert result["quantum"]["mean"] > 0.92
    linear = make_pipeline(StandardScaler(), LogisticRegression())
    expected = cross_val_score(linear, *load_iris(return_X_y=True), cv=folds)
    assert result["linear"]["scores"] == pytest.approx(expected.tolist())
    assert min(result[name]["mean"] for name in ("boosting", "surrogate")) > 0.92
    lines = [line.split() for line in run("evaluate iris").stdout.splitlines()]
    assert ["quantum", "SVM", f"{result['quantum']['mean']:.3f}"] in [line[:3] for line in lines]
    assert ["boosting", f"{result['boosting']['mean']:.3f}"] in [line[:2] for line in lines]


def test_a_report_on_quantum_features():
    found = answer("evaluate iris --rows 40 --folds 2 --kernel features --report page.html")["diagnosis"]
    assert found["comparison"]["quantum, pipeline as given"]["score"]["mean"] > 0.7


@pytest.mark.parametrize(
    ("options", "qubits", "lead"),
    [
        ("breast-cancer --qubits 4", 4, -0.03),
        ("diabetes", 10, -0.05),
        ("diabetes --landmarks 40", 10, -0.05),
        ("moons --kernel projected", 8, -0.05),
        ("circles --landmarks 30", 8, -0.03),
        ("wine --map amplitude --qubits 3", 3, -0.4),
        ("iris --map Chebyshev", 4, -0.2),
        ("digits --rows 400", 59, -0.03),
        ("ad-hoc", 2, 0.1),
        ("ising --qubits 3", 3, -0.05),
    ],
)
def test_evaluate_on_the_built_in_sets(options, qubits, lead):
    result = answer(f"evaluate {options} --folds 1")
    assert result["qubits"] == qubits
    assert result["rbf"]["mean"] > 0.2
    assert result["quantum"]["mean"] - result["rbf"]["mean"] > lead


def test_predictions_keep_the_labels_spelling_whatever_the_column_order():
    run("fit data.csv --target kind -C 100 -o model.qkm")
    FRAME[list("dcba")].rename(columns=str.upper).to_csv("new.csv", sep=";", decimal=",", index_label="id")
    expected = [["id", "prediction"], *([str(row), kind] for row, kind in enumerate(FRAME.kind))]
    assert rows(run("predict model.qkm new.csv --keep id")) == expected
    piped = run("predict model.qkm - --json", input=Path("new.csv").read_bytes())
    assert json.loads(piped.stdout)["predictions"] == FRAME.kind.tolist()


def test_regression_predicts_in_the_targets_units():
    FRAME.assign(d=1e6 * X[:, 3] + 5e7).to_csv("data.csv", index=False)
    run("fit data.csv --target d --drop kind -o model.qkm")
    assert np.abs(np.array(answer("predict model.qkm data.csv")["predictions"]) - 5e7 - 1e6 * X[:, 3]).mean() < 2e5


def test_labels_stay_text_in_a_spreadsheet():
    FRAME.assign(kind=np.array(["=1+1", "-1", "@home"])[Y]).to_csv("data.csv", index=False)
    run("fit data.csv -o model.qkm")
    assert {row[0] for row in rows(run("predict model.qkm data.csv"))[1:]} == {"'=1+1", "-1", "'@home"}


def test_kernel_writes_the_librarys_matrix():
    command, expected = "kernel data.csv --target kind --map zz --reps 3 --no-scale", FidelityKernel(ZZMap(reps=3))(X)
    np.testing.assert_allclose(np.array(rows(run(command)), dtype=float), expected, atol=1e-12)
    run(f"{command} -o gram.npy")
    np.testing.assert_allclose(np.load("gram.npy"), expected, atol=1e-12)
    run(f"{command} -o gram.parquet")
    np.testing.assert_allclose(pd.read_parquet("gram.parquet"), expected, atol=1e-12)


@pytest.mark.parametrize("method", ["", "--kernel projected", "--landmarks 5"])
def test_the_plan_is_what_fit_runs_and_a_second_fit_reuses_it(method):
    job = f"data.csv --target kind --shots 50 --journal run.qkj {method}"
    plan = answer(f"plan {job}")
    assert not Path("run.qkj").exists()
    assert plan["cheapest"] == "projected"
    usage = answer(f"fit {job} -o model.qkm")["usage"]
    assert (usage["circuits"], usage["shots"]) == (plan["circuits"], plan["shots"])
    assert "ran 0 circuits" in run(f"fit {job} -o model.qkm").stderr
    assert answer(f"fit {job} -o model.qkm --trial again")["usage"]["shots"] == plan["shots"]
    assert "cheapest" in run(f"plan {job}").stdout


def test_the_budget_covers_all_folds_together():
    job = "evaluate data.csv --shots 10 --folds 3"
    spent = answer(job)["usage"]["shots"]
    assert answer(f"{job} --max-shots {spent}")["usage"]["shots"] == spent
    assert "budget" in run(f"{job} --max-shots {spent - 1}", 1).stderr


def test_reproduce_prints_and_saves_a_studys_tables(monkeypatch):
    table = pd.DataFrame({"error": [0.25, np.nan]}, index=pd.Index(["zz", "=z"], name="map"))
    monkeypatch.setattr("qkern.studies.entangled.table1", lambda _, quick: {"Table 1": table})
    assert "0.25" in run("reproduce table1 --quick -o out").stdout
    assert Path("out/table-1.csv").read_text() == "map,error\nzz,0.25\n'=z,\n"
    assert answer("reproduce table1") == {"Table 1": [{"map": "zz", "error": 0.25}, {"map": "=z", "error": None}]}


def test_the_report_shows_labels_as_text():
    FRAME.assign(kind=np.where(Y, "<b>&", "plain")).to_csv("data.csv", index=False)
    verdict = answer("evaluate data.csv --qubits 2 --report page.html")["diagnosis"]["verdict"]
    page = Path("page.html").read_text(encoding="utf-8")
    assert verdict[:20] in page
    assert "<b>&" not in page


def test_jobs_lists_a_journal():
    assert run("jobs").stdout == "no jobs\n"
    run("kernel data.csv --target kind --shots 50 --journal run.qkj")
    (job,) = answer("jobs --journal run.qkj")
    assert (job["circuits"], job["shots"], job["state"]) == (435, 435 * 50, "done")
    assert run("jobs list --journal run.qkj").stdout.splitlines()[1].split()[0] == job["key"][:8]
    assert answer("jobs cancel --all --journal run.qkj") == []


@pytest.fixture
def queue(monkeypatch):
    """A device with three jobs of `qkern kernel` still queued after Ctrl-C, and that command."""
    device = MemoryDevice()
    plugin = Plugin(name="memory", summary="", open=lambda _: device)
    monkeypatch.setitem(registry._registry().plugins, "memory", plugin)
    command = "kernel data.csv --target kind --rows 4 --map z --backend memory --journal run.qkj -o gram.csv"
    with mock.patch.object(device, "poll", side_effect=KeyboardInterrupt):
        said = run(command, 130).stderr
    assert "interrupted\nFinished and queued work is in" in said
    assert "run.qkj" in said
    assert not Path("gram.csv").exists()
    return device, command


def test_after_ctrl_c_the_same_command_buys_nothing_again(queue):
    device, command = queue
    assert answer(command)["usage"]["shots"] == 0
    assert (len(device.jobs), np.loadtxt("gram.csv", delimiter=",").shape) == (3, (4, 4))


def test_jobs_cancels_open_jobs_by_key_by_handle_or_all(queue):
    device, command = queue
    first, second, third = answer("jobs --journal run.qkj")

    def states():
        return [job["state"] for job in answer("jobs --journal run.qkj")]

    assert "no job nope" in run(f"jobs cancel {first['key']} nope --journal run.qkj", 1).stderr
    assert states() == ["pending"] * 3
    assert "cancelled" in run(f"jobs cancel {first['key']} --journal run.qkj").stdout
    assert [job["key"] for job in answer(f"jobs cancel {third['handle']} --journal run.qkj")] == [third["key"]]
    assert states() == ["cancelled", "pending", "cancelled"]
    device.jobs[second["handle"]].update(seen=True, polls=0)  # it finishes before the cancellation arrives
    assert [job["state"] for job in answer("jobs cancel --all --journal run.qkj")] == ["done"]
    assert [job["status"].state.name for job in device.jobs.values()] == ["CANCELLED", "DONE", "CANCELLED"]
    assert answer(command)["usage"]["circuits"] == first["circuits"] + third["circuits"]


def test_backends():
    assert answer("backends")["local"]["problem"] == ""
    assert "local:mps" in run("backends").stdout


@pytest.mark.parametrize(
    ("command", "code", "message"),
    [
        ("evaluate nowhere.csv", 1, "there is no file nowhere.csv"),
        ("evaluate data.csv --target kin", 1, "did you mean 'kind'"),
        ("evaluate data.csv --backend imb", 1, "the known ones are"),
        ("evaluate data.csv --map zzz", 1, "unknown map"),
        ("evaluate data.csv --map z --entanglement full", 1, "has no --entanglement"),
        ("evaluate data.csv --shots 100 --max-shots 5", 1, "--max-shots"),
        ("evaluate digits --backend local:statevector", 1, "61 qubits"),
        ("evaluate data.csv --rows 2", 1, "class"),
        ("fit data.csv -o data.csv", 2, "would overwrite the data"),
        ("fit data.csv -o nowhere/model.qkm", 2, "no folder"),
        ("fit digits --rows 20 --qubits 30 -o model.qkm", 1, "lower --qubits"),
        ("kernel data.csv -o -", 2, "standard output"),
        ("predict data.csv data.csv", 1, "not a qkern model"),
        ("jobs --journal data.csv", 1, "data.csv"),
        ("jobs cancel", 2, "--all"),
    ],
)
def test_an_error_is_one_message(command, code, message):
    before = Path("data.csv").read_bytes()
    result = run(command, code)
    assert message in result.stderr
    assert (result.stdout, Path("data.csv").read_bytes()) == ("", before)


def test_a_folder_that_takes_no_file_is_found_before_the_work(monkeypatch):
    Path("model.qkm").write_text("old")
    monkeypatch.setattr("tempfile.mkdtemp", mock.Mock(side_effect=PermissionError(13, "Permission denied")))
    assert "takes no new file (Permission denied)" in run("fit nowhere.csv -o model.qkm", 2).stderr


def test_only_long_work_shows_progress(monkeypatch, capsys):
    progress = output.Progress()
    for second, done in (100, 1), (101, 2), (103, 3), (104, 4), (200, 10):
        monkeypatch.setattr(output.time, "monotonic", lambda second=second: second)
        progress("tiles", done, 10)
    assert capsys.readouterr() == ("", "tiles: 3 of 10 (30%)\n")


def test_help_imports_nothing_heavy():
    code = "import sys, qkern.cli.main; print({'numpy', 'sklearn', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("options", "metric"), [("", "balanced accuracy"), ("--no-balance", "balanced accuracy"), ("--metric f1", "F1")]
)
def test_the_verdict_uses_the_metric_that_leads_the_table(options, metric, monkeypatch):
    monkeypatch.setattr("qkern.diagnostics.Diagnosis.to_html", lambda self: "")
    assert f"its {metric} is" in run(f"evaluate moons --rows 30 --folds 2 --report page.html {options}").stdout
