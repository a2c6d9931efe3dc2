"""Writes api.md from the docstrings: ``python docs/make_api.py``."""

import importlib
import inspect
import textwrap
from functools import cached_property
from pathlib import Path

MODULES = "qkern", "qkern.feature_maps", "qkern.kernels", "qkern.datasets", "qkern.algorithms", "qkern.ir"
MODULES += "qkern.backend", "qkern.runtime", "qkern.compile", "qkern.plots", "qkern.testing"


def signature(name, thing):
    if not callable(thing) or (inspect.isclass(thing) and not inspect.isfunction(thing.__init__)):
        return name
    parameters = inspect.signature(thing.__init__ if inspect.isclass(thing) else thing).parameters.values()
    plain = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return f"{name}{inspect.Signature(plain)}"


def members(cls):
    """The public, documented methods and properties that a class defines itself."""
    for name, member in vars(cls).items():
        bound = getattr(cls, name, None)
        own = isinstance(member, property | cached_property) or getattr(bound, "__module__", "").startswith("qkern")
        if not name.startswith("_") and own and hasattr(member, "__get__") and (doc := getattr(bound, "__doc__", None)):
            yield f"- `{signature(name, bound)}`: {' '.join(inspect.cleandoc(doc).split(2 * chr(10))[0].split())}"


def entry(name, thing):
    summary, _, details = inspect.cleandoc(thing.__doc__ or "").partition("\n\n")
    text = textwrap.fill(signature(name, thing), 110, subsequent_indent="    ") + (f"\n\n{details}" if details else "")
    listed = "\n".join(members(thing)) if inspect.isclass(thing) else ""
    return "\n\n".join(filter(None, [f"### {name}", summary, f"```text\n{text}\n```", listed]))


def reference():
    parts, seen = ["# API reference\n\nMade from the docstrings by `python docs/make_api.py`."], set()
    for module in map(importlib.import_module, MODULES):
        parts.append(f"## {module.__name__}")
        for name in sorted(module.__all__):
            thing = getattr(module, name)
            if (inspect.isclass(thing) or inspect.isfunction(inspect.unwrap(thing))) and thing not in seen:
                seen.add(thing)
                parts.append(entry(name, thing))
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(reference(), encoding="utf-8")
