"""``python -m benchmarks [SUITE ...]`` prints a Markdown table per suite, and exits with 1 if a target is missed."""

import importlib
import pkgutil
import subprocess
import sys

from benchmarks import suites
from benchmarks.harness import Row

_PREFIXES = ((1, ""), (1e-3, "m"), (1e-6, "µ"))


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.3g}"


def amount(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    if unit == "s":
        scale, prefix = next((pair for pair in _PREFIXES if value >= pair[0]), _PREFIXES[-1])
        return f"{figure(value / scale)} {prefix}s"
    return figure(value) + (unit if unit in ("", "x", "%") else f" {unit}")


def line(row: Row) -> str:
    targets = [f"{figure(row.must)}x"] if row.ratio is not None and row.must is not None else []
    targets += [] if row.at_most is None else [f"at most {amount(row.at_most, row.unit)}"]
    target = ", ".join(targets) + ("" if row.met else " **missed**")
    ratio = "" if row.ratio is None else f"{figure(row.ratio)}x"
    cells = row.job, amount(row.ours, row.unit), row.peer, amount(row.theirs, row.unit), ratio, target, row.note
    return f"| {' | '.join(cells)} |"


def run_suite(name: str) -> bool:
    suite = importlib.import_module(f"benchmarks.suites.{name}")
    title, _, method = suite.__doc__.partition("\n")
    print(f"## {title.rstrip('.')}\n\n" + f"`python -m benchmarks {name}`\n\n{method.strip()}".strip() + "\n")
    print("| Job | qkern | Peer | Peer's figure | Ratio | Target | Note |\n|---|--:|---|--:|--:|---|---|")
    met = True
    for row in suite.rows():
        print(line(row), flush=True)
        met &= row.met
    print(flush=True)
    return met


def main(names: list[str]) -> int:
    if len(names) == 1:
        return 0 if run_suite(names[0]) else 1
    # A process each, so that one suite's thread pools and caches do not touch the next.
    names = names or [module.name for module in pkgutil.iter_modules(suites.__path__)]
    return max(subprocess.run([sys.executable, "-m", "benchmarks", name]).returncode for name in names)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
