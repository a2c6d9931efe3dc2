"""The main job, installed the ways the README describes and run outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def wheel(folder):
    run("uv", "build", "--wheel", "--out-dir", folder, ROOT, cwd=folder)
    return next(folder.glob("*.whl")).as_uri()


def git_url(folder):
    """A repository of the working tree, so that uncommitted changes are tested too."""
    repository = folder / "repository"
    shutil.copytree(ROOT, repository, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    git = "git", "-c", "user.name=test", "-c", "user.email=test@example.org"
    for step in ["init"], ["add", "."], ["commit", "-m", "Test"]:
        run(*git, *step, cwd=repository)
    return f"git+file://localhost{repository.as_posix()}"


@pytest.mark.parametrize(("source", "extras"), [(wheel, ""), (git_url, "[all]")])
def test_the_main_job_runs(source, extras, tmp_path):
    run("uv", "venv", "--python", sys.executable, "venv", cwd=tmp_path)
    run("uv", "pip", "install", "--python", "venv", f"qkern{extras} @ {source(tmp_path)}", cwd=tmp_path)
    qkern = tmp_path / "venv" / ("Scripts" if os.name == "nt" else "bin") / "qkern"
    assert json.loads(run(qkern, "evaluate", "breast-cancer", "--json", cwd=tmp_path))["quantum"]["mean"] > 0.93
    listing = run(qkern, "backends", cwd=tmp_path)
    assert [f"qkern[{sdk}]" in listing for sdk in ("ibm", "braket", "pennylane")] == [not extras] * 3
