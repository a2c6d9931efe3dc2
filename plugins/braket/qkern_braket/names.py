"""The gates that are sent to Braket under their own names."""

from qkern.ir.library import BRAKET_NAMES

NAMES = BRAKET_NAMES
# Other controlled gates are decomposed: Braket's local simulators get some gates under a control modifier wrong.
LABELS = frozenset(NAMES)
