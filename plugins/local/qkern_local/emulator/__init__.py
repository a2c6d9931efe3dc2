"""``emulator:<device>``: samples circuits under a device's calibration or a stated noise model.

``model`` turns a circuit into noisy operations. ``groups`` splits those into independent parts, and each part runs on
whichever of the ``density`` and ``trajectories`` engines is quicker. IBM's snapshots run here too.
"""

from qkern_local.emulator.backend import open_emulator

__all__ = ["open_emulator"]
