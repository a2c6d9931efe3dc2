"""Runs the code in the README, docs/ and examples/.

A block that needs an SDK follows the line ``<!-- needs: ibm -->``, and an example says ``Needs: ibm`` in its
docstring. Blocks that need an account or a GPU are only compiled.
"""

import re
import runpy
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"(?:<!-- needs: (\w+) -->\s*)?^```(python|bash|sh|console)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def needs_of(path):
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".py":
        return set(re.findall(r"Needs: (\w+)", text)) or {""}
    return {needs for needs, _, _ in BLOCK.findall(text)}


def manual(sdk=""):
    """A parametrisation, as ``path``, over the pages and examples with code for this SDK or for none."""
    paths = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/*.py"))]
    return pytest.mark.parametrize(
        "path", [path for path in paths if sdk in needs_of(path)], ids=lambda path: path.name
    )


def run_page(path, sdk=""):
    if path.suffix == ".py":
        runpy.run_path(str(path), run_name="__main__")
        return
    namespace = {"__name__": "__main__"}
    for needs, language, text in BLOCK.findall(path.read_text(encoding="utf-8")):
        code = compile(text, str(path), "exec") if language == "python" else None
        if needs in ("", sdk):
            exec(code, namespace) if code else run_commands(text)


def run_commands(text):
    """Each ``qkern`` command of a shell block, in this process."""
    from click.testing import CliRunner

    from qkern.cli.main import main

    for command in re.findall(r"(?:^|^\$ |&& )qkern (.*)", text.replace("\\\n", " "), re.MULTILINE):
        arguments, _, output = command.partition(" > ")
        result = CliRunner().invoke(main, shlex.split(arguments, comments=True), catch_exceptions=False)
        assert result.exit_code == 0, f"qkern {command}\n{result.output}"
        if output:
            Path(output.split()[0]).write_text(result.stdout, encoding="utf-8")
