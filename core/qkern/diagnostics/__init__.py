"""Whether a quantum kernel helps on a data set, and what stands in its way."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
