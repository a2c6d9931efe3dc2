"""Opens the GPU libraries, for the engines that take ``device="gpu"``."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from qkern.backend import BackendError, MissingSDKError

_INSTALL = 'pip install "qkern[gpu]" for CUDA 12, or "qkern[gpu-cuda13]" for CUDA 13'


def wanted(device: str) -> bool:
    """Whether an engine's ``device`` option asks for the GPU."""
    if device not in ("cpu", "gpu"):
        raise ValueError(f"device must be 'cpu' or 'gpu', not {device!r}")
    return device == "gpu"


def open_gpu() -> tuple[Any, int]:
    """CuPy's array API namespace, and half of the free memory of its current device."""
    if find_spec("cupy") is None:
        raise MissingSDKError(f'device="gpu" needs cupy: {_INSTALL}')
    try:
        free, _ = import_module("cupy").cuda.runtime.memGetInfo()
    except (ImportError, RuntimeError) as error:
        raise BackendError(f'device="gpu" found no working CUDA device: {error}') from error
    return import_module("array_api_compat.cupy"), free // 2


def open_cuda() -> Any:
    """Numba's CUDA module, which compiles kernels."""
    cuda = import_module("numba.cuda")
    if not cuda.is_available():
        raise BackendError(f'device="gpu" found no CUDA device that Numba can use. It needs a driver, and {_INSTALL}')
    return cuda
