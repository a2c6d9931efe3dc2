"""Separate processes that share a journal and a paid device."""

import multiprocessing

import pytest

from qkern.primitives import submission
from support.folder_device import paid_circuits, submit, submit_together


@pytest.fixture(scope="module")
def submitted(tmp_path_factory):
    """Two processes have submitted lists that share a circuit, and in which different angles vary, and have ended."""
    folder, context = tmp_path_factory.mktemp("device"), multiprocessing.get_context("spawn")
    barrier, lists = context.Barrier(2), ([(1.0, 2.0), (1.5, 2.0)], [(1.0, 2.0), (1.0, 0.5)])
    workers = [context.Process(target=submit_together, args=(folder, own, barrier), daemon=True) for own in lists]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0, 0]
    return folder, lists


def test_processes_that_start_together_pay_once_for_a_circuit_that_their_lists_share(submitted):
    assert len(paid_circuits(submitted[0])) == 3


def test_a_new_process_collects_the_jobs_that_others_submitted(submitted):
    folder, lists = submitted
    before, jobs = paid_circuits(folder), [submit(folder, own) for own in lists]
    assert [job.status() for job in jobs] == ["pending"] * 2
    (folder / "open").touch()
    first, second = ([counts[0] for counts in job.result()] for job in jobs)
    assert first[0] == second[0]
    assert all(tally in before for tally in first + second)
    assert len(paid_circuits(folder)) == len(before)


def test_submit_does_not_wait_for_a_job_that_another_call_sends_while_it_plans(tmp_path, monkeypatch):
    collect = submission.collect

    def collect_before_another_call(acquisitions):
        monkeypatch.setattr(submission, "collect", collect)
        collect(acquisitions)
        submit(tmp_path, [(1.0, 2.0)])

    monkeypatch.setattr(submission, "collect", collect_before_another_call)
    monkeypatch.setattr("qkern.primitives.acquisition._send_and_wait", lambda _: pytest.fail("submit waited"))
    assert submit(tmp_path, [(1.0, 2.0)]).status() == "pending"
    assert len(paid_circuits(tmp_path)) == 1
