"""The neutral circuit representation: frozen, hashable values that every back end reads.

It holds gates and their algebra, symbolic angles, circuits and templates, conditions and deferred measurement, light
cones, observables, OpenQASM in and out, and what the readers of other libraries' circuits share.

Qubit ``q`` is bit ``q`` of a state vector's index, and a register lists its least significant qubit first.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
