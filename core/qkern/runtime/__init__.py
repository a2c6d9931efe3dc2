"""Running circuits on any back end without losing or repeating work: plans, budgets, retries and the journal."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
