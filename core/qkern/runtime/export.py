"""A journal's jobs as tables and OpenQASM files, for a paper or a colleague. docs/jobs.md describes them."""

from collections.abc import Collection
from dataclasses import asdict
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd

from qkern.runtime.hashing import row_hashes
from qkern.runtime.jobs import JournalPath, chosen_jobs, open_journal, summary
from qkern.runtime.journal import DRAWN, Job, Journal, JournalError


def export_jobs(journal: JournalPath = None, keys: Collection[str] | None = None) -> dict[str, Any]:
    """All that a journal holds of the jobs with these keys, handles or experiments, or of all its jobs.

    It gives the DataFrames ``jobs``, ``counts``, ``angles``, ``qubits`` and ``calibration``, and each program's
    OpenQASM 3 under the name ``<program>.qasm``. It contacts no device.
    """
    opened = open_journal(journal)
    if not (jobs := chosen_jobs(opened, keys)):
        raise JournalError(f"{opened.path} has no jobs")
    layouts = [None if job.layout == DRAWN else job.layout for job in jobs]
    programs = {name: program for name in dict.fromkeys(filter(None, layouts)) if (program := opened.program(name))}
    angles = [
        pd.DataFrame({"key": job.key, "circuit": range(job.circuits)}).join(pd.DataFrame(found).add_prefix("x_"))
        for job in jobs
        if (found := opened.angles(job)) is not None
    ]
    counts = [_counts(opened, job) for job in jobs if opened.returned(job).any()]
    qubits = [
        (name, number, bit, qubit, *readout)
        for name in dict.fromkeys(filter(None, layouts))
        for number, region in enumerate(opened.regions(name))
        for bit, (readout, qubit) in enumerate(zip_longest(region.readout, region.qubits))
    ]
    return {
        "jobs": pd.DataFrame([asdict(summary(job)) for job in jobs]).assign(program=layouts),
        "counts": pd.concat(counts or [pd.DataFrame(columns=["key"])], ignore_index=True),
        "angles": pd.concat(angles or [pd.DataFrame(columns=["key"])], ignore_index=True),
        "qubits": pd.DataFrame(qubits, columns=["program", "region", "bit", "qubit", "p1_given_0", "p0_given_1"]),
        "calibration": pd.DataFrame(
            [{"program": name} | figures for name, program in programs.items() for figures in program.calibration],
            columns=["program", "qubits", "gate", "gate_error", "gate_time", "t1", "t2"],
        ),
    } | {
        f"{name}.qasm": program.template.circuit.to_qasm(program.measured, physical=program.is_physical)
        for name, program in programs.items()
    }


def _counts(journal: Journal, job: Job) -> pd.DataFrame:
    """One row for each outcome of each region of each circuit."""
    raw, hashes = journal.counts(job, raw=True), journal.item_hashes(job)
    references = journal.run_of(job, None).references
    circuit, region = np.divmod(raw.circuit, hashes.shape[1])
    hashes = hashes.reshape(len(raw), -1)
    known = row_hashes(references.reshape(-1, references.shape[2])) if references.size else np.empty(0)
    roles = np.select([hashes[:, 0] == 0, np.isin(hashes, known).all(axis=1)], ["filler", "reference"], "entry")
    items = np.array([" ".join(f"{row:016x}" for row in rows) for rows in hashes.tolist()])
    table = {
        "key": job.key,
        "circuit": circuit,
        "region": region,
        "role": roles[raw.circuit],
        "rows": items[raw.circuit],
    }
    for name, bits in ("outcome", raw.bits), ("untwirled", journal.counts(job).bits):
        table[name] = (bits + ord("0")).view(f"S{raw.num_bits}").ravel().astype(str)
    return pd.DataFrame(table | {"count": raw.tally}).sort_values(["circuit", "region", "outcome"])
