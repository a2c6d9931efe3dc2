"""What goes into a job of IBM's Executor program, and what comes out of it.

A plain circuit item runs as it is given: no twirling, dynamical decoupling or mitigation.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

from qiskit_ibm_runtime.decoders.executor.decoder import ExecutorResultDecoder
from qiskit_ibm_runtime.options_models.executor import ExecutorOptions
from qiskit_ibm_runtime.quantum_program import QuantumProgram
from qiskit_ibm_runtime.quantum_program.params_converters import QUANTUM_PROGRAM_PARAMS_CONVERTERS

from qkern.backend import Counts, JobState, JobStatus, TransientError
from qkern.ir.arrays import Floats
from qkern_ibm.native import Program

PROGRAM_ID = "executor"

_SCHEMA = "v2.0"
_RAN_TOO_LONG = "1305"
_SERVICE_FAULT = re.compile(r"internal error|temporar|try again|retry", re.IGNORECASE)


def job_inputs(program: Program, angles: Floats, shots: int) -> Any:
    """The ``params`` of a job that runs the program once for each row of ``angles``."""
    job = QuantumProgram(shots)
    job.append_circuit_item(program.circuit, program.values(angles))
    return QUANTUM_PROGRAM_PARAMS_CONVERTERS[_SCHEMA].encoder(job, ExecutorOptions()).model_dump(mode="json")


def job_status(
    state: Mapping[str, Any], results: Callable[[], str | None], scrubbed: Callable[[str], str]
) -> JobStatus:
    """A job's ``state`` as the service gives it, with the counts in ``results()`` once it has ended."""
    status = state["status"].upper()
    if status == "COMPLETED":
        if (counts := _counts(results())) is None:
            raise TransientError("the job has finished, but IBM has not sent a readable result")
        return JobStatus(JobState.DONE, counts)
    if not status.startswith(("FAILED", "CANCELLED")):
        return JobStatus(JobState.PENDING)
    code, reason = str(state.get("reason_code") or state.get("reasonCode") or ""), state.get("reason") or ""
    message = scrubbed((reason or "IBM gave no reason") + (f" (error code {code})" if code else ""))
    if code == _RAN_TOO_LONG or status.endswith("RAN TOO LONG"):
        return JobStatus(JobState.FAILED, _counts(results()), message, split=True)
    if status == "FAILED":
        return JobStatus(JobState.FAILED, _counts(results()), message, retry=bool(_SERVICE_FAULT.search(reason)))
    return JobStatus(JobState.CANCELLED, _counts(results()), message)


def _counts(body: str | None) -> Counts | None:
    """A job that did not finish may leave some shots, an error text or nothing."""
    try:
        return Counts.from_samples(ExecutorResultDecoder.decode(body or "")[0]["c"])
    except (ValueError, LookupError, TypeError):
        return None
