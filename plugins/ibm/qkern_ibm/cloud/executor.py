"""What goes into a job of IBM's Executor program, and what comes out of it.

A plain circuit item runs as it is given: no twirling, dynamical decoupling or mitigation.
"""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from qiskit_ibm_runtime.decoders.executor.decoder import AVAILABLE_DECODERS, ExecutorResultDecoder
from qiskit_ibm_runtime.options_models.executor import ExecutorOptions
from qiskit_ibm_runtime.quantum_program import QuantumProgram
from qiskit_ibm_runtime.quantum_program.params_converters import QUANTUM_PROGRAM_PARAMS_CONVERTERS

from qkern.backend import Counts, JobState, JobStatus, PermanentError, TransientError
from qkern.ir.arrays import Floats
from qkern_ibm.cloud.errors import scrubbed
from qkern_qiskit.native import ParameterizedCircuit

PROGRAM_ID = "executor"

_SCHEMA = "v2.0"
_RAN_TOO_LONG = "1305"
_SERVICE_FAULT = re.compile(r"internal error|temporar|try again|retry", re.IGNORECASE)


def job_inputs(program: ParameterizedCircuit, angles: Floats, shots: int) -> Any:
    """The ``params`` of a job that runs the program once for each row of ``angles``."""
    job = QuantumProgram(shots)
    job.append_circuit_item(program.circuit, program.values(angles))
    return QUANTUM_PROGRAM_PARAMS_CONVERTERS[_SCHEMA].encoder(job, ExecutorOptions()).model_dump(mode="json")


def job_status(state: Mapping[str, Any], results: Callable[[], str | None] | None, token: str) -> JobStatus:
    """A job's ``state`` as the service gives it, with the counts in ``results()`` once it has ended."""
    status = state["status"].upper()
    if not status.startswith(("COMPLETED", "FAILED", "CANCELLED")):
        return JobStatus(JobState.PENDING, message=status.lower())
    counts = _counts(results()) if results else None
    if status == "COMPLETED":
        if results and counts is None:
            raise TransientError("the job has finished, but IBM has not sent a readable result")
        return JobStatus(JobState.DONE, counts)
    code, reason = str(state.get("reason_code") or state.get("reasonCode") or ""), state.get("reason") or ""
    message = scrubbed(token, (reason or "IBM gave no reason") + (f" (error code {code})" if code else ""))
    if code == _RAN_TOO_LONG or status.endswith("RAN TOO LONG"):
        return JobStatus(JobState.FAILED, counts, message, split=True)
    if status == "FAILED":
        return JobStatus(JobState.FAILED, counts, message, retry=bool(_SERVICE_FAULT.search(reason)))
    return JobStatus(JobState.CANCELLED, counts, message)


def _counts(body: str | None) -> Counts | None:
    """A job that did not finish may leave some shots, an error text or nothing."""
    try:
        if (schema := json.loads(body or "")["schema_version"]) not in AVAILABLE_DECODERS:
            raise PermanentError(
                f"IBM sent a result in the schema {schema}, which this qiskit-ibm-runtime cannot read. Upgrade with "
                '`pip install -U "qkern[ibm]" qiskit-ibm-runtime` and repeat the call: it collects the same job'
            )
        return Counts.from_samples(ExecutorResultDecoder.decode(body)[0]["c"])
    except (ValueError, LookupError, TypeError):
        return None
