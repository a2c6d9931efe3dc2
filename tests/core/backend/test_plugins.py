"""The plugin host, the outside example, and the conformance kit."""

import pickle
import subprocess
import sys
import tomllib
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from qkern import FidelityKernel, ProjectedKernel, get_backend, list_backends
from qkern.backend import (
    BackendError,
    BudgetError,
    Counts,
    MissingSDKError,
    Simulator,
    Target,
    UnknownBackendError,
    registry,
)
from qkern.feature_maps import ZZMap
from qkern.ir import Circuit, Template
from qkern.testing import CHECKS, ConformanceError, check_backend
from support.backends import MemoryDevice, RecordingSampler

EXAMPLE = Path(__file__).parents[3] / "examples" / "outside_plugin"
HEADER = "from qkern.backend import Plugin, hookimpl\n@hookimpl\ndef qkern_plugins():\n    "


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a module as pip would: beside metadata that names its entry point."""

    def install(name, module, source):
        (tmp_path / f"{module}.py").write_text(source)
        metadata = tmp_path / f"{module}-1.0.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1.0\n")
        (metadata / "entry_points.txt").write_text(f"[qkern]\n{name} = {module}\n")
        monkeypatch.syspath_prepend(tmp_path)
        registry._registry.cache_clear()

    yield install
    registry._registry.cache_clear()


def test_the_outside_example_is_short_conforms_and_runs_kernels(install):
    ((name, module),) = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]["entry-points"][
        "qkern"
    ].items()
    source = (EXAMPLE / f"{module}.py").read_text()
    assert len(source.splitlines()) < 60
    install(name, module, source)
    check_backend("tiny")
    X, feature_map = np.random.default_rng(0).uniform(0, 0.5, (4, 4)), ZZMap(entanglement="full")
    sampled = FidelityKernel(feature_map, backend="tiny", shots=20_000, random_state=0)(X)
    assert sampled == pytest.approx(FidelityKernel(feature_map)(X), abs=0.02)


def test_the_queued_example_conforms_and_resumes(install, tmp_path, monkeypatch):
    monkeypatch.setenv("TINY_QUEUE", str(tmp_path / "queue"))
    install("tiny-queue", "qkern_tiny_queue", (EXAMPLE.parent / "queued_plugin" / "qkern_tiny_queue.py").read_text())
    X, kernel = (
        np.random.default_rng(0).uniform(0, 0.5, (3, 2)),
        FidelityKernel(backend="tiny-queue", shots=9000, max_cost=3),
    )
    with monkeypatch.context() as patch:
        patch.setattr(kernel.opened_backend(), "poll", mock.Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            kernel(X)
    assert FidelityKernel(backend="tiny-queue", shots=9000)(X) == pytest.approx(FidelityKernel()(X), abs=0.03)
    assert len(list((tmp_path / "queue").iterdir())) == 1
    check_backend("tiny-queue", max_shots=10**6)


@pytest.mark.parametrize("task", ["overlaps", "expectations"])
def test_a_simulator_may_offer_one_task_only(task):
    local = get_backend("local:statevector")
    right = type("Partial", (Simulator,), {task: staticmethod(getattr(local, task))})
    check_backend(right())
    kind = FidelityKernel if task == "overlaps" else ProjectedKernel
    assert kind(backend=right())([[0.1, 0.2], [0.3, 0.5]]) == pytest.approx(kind()([[0.1, 0.2], [0.3, 0.5]]))
    wrong = type("Wrong", (Simulator,), {task: staticmethod(lambda *given: getattr(local, task)(*given)[::-1])})
    with pytest.raises(ConformanceError):
        check_backend(wrong())


@pytest.mark.parametrize(
    ("module", "source"), [("bad_import", "raise OSError('boom')"), ("bad_hook", HEADER + "raise OSError('boom')")]
)
def test_one_broken_plugin_does_not_stop_the_rest(install, module, source):
    install("broken", module, source)
    assert "boom" in list_backends()["broken"].problem
    assert FidelityKernel(backend="local")([[0.5]]).item() == 1
    with pytest.raises(BackendError, match=r"broken plugin.*boom"):
        get_backend("broken")


def test_a_missing_sdk_names_the_extra(install):
    install("far", "far_plugin", HEADER + "yield Plugin('far', None, requires=('no_such_sdk',), install='qkern[far]')")
    with pytest.raises(MissingSDKError, match=r'pip install "qkern\[far\]"'):
        get_backend("far:away")


def test_an_outsider_cannot_take_a_built_in_name(install):
    install("aaa", "squatter", HEADER + "yield Plugin('local', None)")
    assert get_backend("local").name == "local"


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(UnknownBackendError, match=r"'imb'.*braket, emulator, ibm, local, pennylane"):
        get_backend("imb:essex")


def test_listing_imports_no_sdk():
    heavy = {"qiskit", "braket", "pennylane", "numba", "sklearn"}
    script = f"import sys, qkern; qkern.list_backends(); print(*{heavy} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "\n"


def test_a_back_end_pickles_as_its_name_and_options():
    backend = get_backend("local:statevector", memory_limit=2**26)
    backend.session = "SECRET"
    assert b"SECRET" not in pickle.dumps(backend)
    assert repr(pickle.loads(pickle.dumps(backend))) == repr(backend)


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
@pytest.mark.parametrize("backend", ["local", "local:statevector", "local:mps", "local:sparse", "emulator", "queue"])
def test_built_in_back_ends_conform(backend, check):
    special = {
        "emulator": lambda: get_backend("emulator", two_qubit_error=0.01, readout_error=0.01),
        "queue": lambda: MemoryDevice(target=Target(gates=frozenset({"ry", "rz", "cx"}))),
    }
    check(special[backend]() if backend in special else backend)


class Faulty(RecordingSampler):
    """A sampler with one of the faults that real SDK wrappers have."""

    def __init__(self, fault):
        super().__init__()
        self.target = Target(gates=frozenset({"rx", "ry", "rz", "cx", "crz"}))
        self.fault = fault

    def compile(self, template, measured):
        changes = {
            "crz as cp": lambda g: replace(g, name="p") if g.label == "crz" else g,
            "cx reversed": lambda g: replace(g, targets=g.controls, controls=g.targets) if g.label == "cx" else g,
        }
        circuit = Circuit(template.num_qubits, map(changes.get(self.fault, lambda g: g), template.gates()))
        return Template(circuit, template.num_slots), tuple(
            sorted(measured)
        ) if self.fault == "bits sorted" else measured

    def sample(self, program, angles, shots, seed):
        if self.fault == "seed replayed":
            return Counts.stack([RecordingSampler().sample(program, row[None], shots, seed) for row in angles])
        if self.fault == "slots as text":
            angles = angles[:, sorted(range(angles.shape[1]), key=str)]
        shots += self.fault == "extra shot"
        return super().sample(program, angles, shots, None if self.fault == "unseeded" else seed)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("crz as cp", "crz"),
        ("cx reversed", "cx"),
        ("bits sorted", "measuring qubits"),
        ("slots as text", "twelve slots"),
        ("extra shot", "asked for"),
        ("seed replayed", "binomial variance"),
        ("unseeded", "same seed"),
    ],
)
def test_the_kit_catches(fault, message):
    with pytest.raises(ConformanceError, match=message):
        check_backend(Faulty(fault))


def test_the_kit_catches_a_queue_that_forgets_keys():
    device = MemoryDevice()
    device.find = lambda key: None
    with pytest.raises(ConformanceError, match="second job"):
        CHECKS[-1](device)


def test_the_kit_spends_nothing_without_a_budget():
    device = MemoryDevice(target=Target(paid=True))
    for check in CHECKS[:5] + CHECKS[-1:]:
        with pytest.raises(BudgetError):
            check(device)
    assert device.jobs == {}
