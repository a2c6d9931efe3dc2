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
TUTORIALS = sorted(ROOT.glob("docs/tutorials/*.md"))
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *TUTORIALS]
BLOCK = re.compile(r"(?:<!-- needs: (\w+) -->\s*)?^```(python|bash|sh|console)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def needs_of(path):
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".py":
        return set(re.findall(r"Needs: (\w+)", text)) or {""}
    return {needs for needs, _, _ in BLOCK.findall(text)}


def manual(sdk=""):
    """A parametrisation, as ``path``, over the pages and examples with code for this SDK or for none."""
    paths = [*PAGES, *sorted(ROOT.glob("examples/*.py"))]
    return pytest.mark.parametrize(
        "path", [path for path in paths if sdk in needs_of(path)], ids=lambda path: path.relative_to(ROOT).as_posix()
    )


def pictures_of(page):
    """The pictures that a tutorial shows, which its own code must save."""
    return re.findall(r"\]\(images/([\w-]+\.png)\)", page.read_text(encoding="utf-8")) if page in TUTORIALS else []


def run_page(path, *sdks):
    """Run the blocks that need none or one of these SDKs, in the working folder."""
    if path.suffix == ".py":
        runpy.run_path(str(path), run_name="__main__")
        return
    namespace = {"__name__": "__main__"}
    for needs, language, text in BLOCK.findall(path.read_text(encoding="utf-8")):
        code = compile(text, str(path), "exec") if language == "python" else None
        if needs in ("", *sdks):
            exec(code, namespace) if code else run_commands(text)
            assert [name for name in pictures_of(path) if name in text and not Path(name).exists()] == []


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
