"""Which of another library's named parameters are features, and which are weights."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from qkern.ir.expr import Angle, Feature, Weight


def parameter_roles(names: Sequence[str], features: Any) -> dict[str, Angle]:
    """A feature for each name in ``features``, in that order, and a weight for each other name.

    ``features`` holds parameters, their names, parameter vectors, or a name such as ``x`` for all of ``x[0]``,
    ``x[1]``, ... or ``x_0``, ``x_1``, ... or ``x0``, ``x1``, ... ``None`` stands for all the names.
    """
    if features is None:
        features = names
    chosen: list[str] = []
    for item in features if isinstance(features, Iterable) and not isinstance(features, str) else [features]:
        name = item if isinstance(item, str) else getattr(item, "name", repr(item))
        numbered = re.compile(re.escape(name) + r"(\[\d+\]|_?\d+)")
        if not (found := [name] if name in names else list(filter(numbered.fullmatch, names))):
            raise ValueError(f"the circuit has no parameter {name}; it has {', '.join(names) or 'none'}")
        chosen += found
    if len(set(chosen)) < len(chosen):
        raise ValueError(f"features names {max(chosen, key=chosen.count)} twice")
    roles: dict[str, Angle] = {name: Feature(index) for index, name in enumerate(chosen)}
    return roles | {name: Weight(index) for index, name in enumerate([n for n in names if n not in roles])}
