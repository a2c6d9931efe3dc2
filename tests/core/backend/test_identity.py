"""Back ends that are made directly share counts only if they are the same device."""

import os
import pickle
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

import qkern
from qkern.backend import Backend, Counts, PermanentError, Sampler, Target
from support.backends import MemoryDevice, line_target

SECRET = "hunter2-hunter2"


class Paid(Sampler):
    target = Target(num_qubits=1, paid=True)
    runs = 0

    def __init__(self, token=None, machine=None, **settings):
        self.log = settings.get("log", [])

    def sample(self, program, angles, shots, seed):
        self.runs += 1
        self.log.append(shots)
        return Counts.from_dicts([{"0": shots}] * len(angles), 1)


class Free(Paid):
    target = Target(num_qubits=1)


class Queued(MemoryDevice):
    identity = Backend.identity

    def __init__(self, token=None, machine=None, **settings):
        super().__init__()

    @property
    def runs(self):
        return len(self.jobs)


@dataclass
class Client:
    url: str


def runs_on(*devices):
    for device in devices:
        qkern.run(qkern.Circuit(1), backend=device, shots=10, max_shots=100, journal=True)
    return [device.runs for device in devices]


@pytest.mark.parametrize("kind", [Paid, Free, Queued])
@pytest.mark.parametrize("name", ["machine", "initial_state", "device_key"])
@pytest.mark.parametrize("make", [str, lambda k: [k], lambda k: {"site": k}, lambda k: np.eye(2)[k], Client])
def test_any_argument_tells_devices_apart(kind, name, make):
    assert runs_on(*(kind(**{name: make(k)}) for k in (0, 1, 0))) == [1, 1, 0]


@pytest.mark.parametrize("kind", [Paid, Queued])
def test_a_new_token_finds_paid_work_and_no_secret_is_stored(kind, default_journal):
    devices = kind(SECRET, "A", url=SECRET), kind(token="new", machine="A", url=SECRET)
    assert runs_on(*devices) == [1, 0]
    assert SECRET.encode() not in default_journal.read_bytes() + pickle.dumps(devices[0]._made_with)
    assert kind(SECRET).identity() == kind().identity() == [kind.__name__, {}]


@pytest.mark.parametrize("kind", [Paid, Queued])
@pytest.mark.parametrize("given", ["argument", "client", "environment"])
def test_a_token_that_may_choose_the_machine_stops_the_call(kind, given, default_journal, monkeypatch):
    class Vendor(kind):
        def connect(self):
            return os.environ["VENDOR_TOKEN"]

    def device(token, known_as=""):
        if given == "environment":
            monkeypatch.setenv("VENDOR_TOKEN", token)
        made = Vendor(**{"argument": {"token": token}, "client": {"client": {"api_key": token}}}.get(given, {}))
        made.known_as = known_as
        return made

    assert runs_on(device(SECRET), device(SECRET)) == [1, 0]
    with pytest.raises(PermanentError, match=f"known_as = '{Vendor.__qualname__}'") as refusal:
        runs_on(other := device("other"))
    assert other.runs == 0
    assert runs_on(device("renewed", Vendor.__qualname__)) == [0]
    assert runs_on(device("other", "south")) + runs_on(device("other, renewed", "south")) == [1, 0]
    assert SECRET.encode() not in default_journal.read_bytes() + str(refusal.value).encode()


def test_classes_of_one_name_in_two_modules_do_not_share_counts():
    first, second = (type("Device", (Paid,), {"__module__": module})() for module in ("north", "south"))
    assert runs_on(first) == [1]
    with pytest.raises(PermanentError, match="known_as"):
        runs_on(second)


def test_a_device_with_an_identity_of_its_own_may_renew_its_token():
    class Named(Paid):
        def identity(self):
            return "north"

    assert runs_on(Named("old"), Named("new")) == [1, 0]


def test_a_copy_keeps_its_check_digits():
    original, copy = Paid("old"), pickle.loads(pickle.dumps(Paid("new")))
    assert runs_on(original) == [1]
    with pytest.raises(PermanentError, match="known_as"):
        runs_on(copy)


def test_an_argument_that_a_run_changes_is_still_the_same_device():
    log = []
    assert runs_on(Paid(log=log)) + runs_on(Paid(log=log)) == [1, 0]


def test_an_argument_that_the_user_changes_is_another_device():
    client, devices = SimpleNamespace(), []
    for client.machine in "AB":
        devices.append(Paid(client=client))
    assert runs_on(*devices) == [1, 1]


def test_a_queued_device_stays_the_same_when_it_is_given_a_new_calibration():
    assert runs_on(*(Queued(target=line_target(2, edge_error=error)) for error in (0.01, 0.02))) == [1, 0]


def test_a_copy_is_the_same_device():
    device = Paid(machine=Client("A"))
    assert pickle.loads(pickle.dumps(device)).identity() == device.identity() != Paid().identity()


def test_an_option_counts_by_its_contents_and_not_by_its_address():
    class Settings:
        def __init__(self, level):
            self.level = level

    devices = [Paid() for _ in range(3)]
    for device, level in zip(devices, (1, 1, 2), strict=True):
        device.name, device.options = "mine", {"settings": Settings(level)}
    assert runs_on(*devices) == [1, 0, 1]


class Extended(Paid):
    def identity(self):
        return {"base": super().identity(), "site": "north"}


@pytest.mark.parametrize("kind", [Paid, Extended, Queued])
def test_results_of_a_device_that_an_older_journal_cannot_tell_apart_stop_the_call_until_it_is_decided(kind, tmp_path):
    def run(device, owns=None, angle=0.0):
        device.owns_former_results = owns
        circuit = qkern.Circuit(1).add("rx", 0, angle=angle)
        qkern.run(circuit, backend=device, shots=10, max_shots=100, journal=path)
        return len(qkern.runtime.list_jobs(path))

    path = tmp_path / "run.qkj"
    assert run(kind()) == 1  # with no arguments it has the identity that all objects of its class had in format 2
    with closing(sqlite3.connect(path)) as db:
        db.executescript("DROP TABLE notes; DROP TABLE draws; DROP TABLE choices; PRAGMA user_version = 2")
    with pytest.raises(PermanentError, match="owns_former_results"):
        run(kind(machine="A"))
    assert run(kind(machine="A"), owns=True) == 1
    assert run(kind(machine="B"), owns=False) == 2
    assert [run(kind(), angle=1.0), run(kind(machine="A"), angle=1.0)] == [3, 4]
