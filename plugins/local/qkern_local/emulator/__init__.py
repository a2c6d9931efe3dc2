"""``emulator:<device>``: batched density-matrix simulation under a device's calibration or a stated noise model."""

from qkern_local.emulator.backend import open_emulator

__all__ = ["open_emulator"]
