"""Installed outside the checkout, the package completes its own quickstart."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import polars as pl
import pytest

from tests.support.shared import ROOT

pytestmark = pytest.mark.slow


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_init_and_run_from_an_installed_copy(origin, tmp_path):
    """The new environment borrows its libraries, and fetches nothing."""
    copy = tmp_path / "repository"
    shutil.copytree(
        ROOT / "pipeline", copy / "pipeline", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    pip, offline = (
        [sys.executable, "-m", "pip"],
        ["--no-deps", "--no-index", "--no-build-isolation"],
    )
    if origin == "wheel":
        call(*pip, "wheel", *offline, "-w", "dist", copy)
        [wanted] = Path("dist").glob("tausweep-*.whl")
    else:
        author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        for step in (["init"], ["add", "."], [*author, "commit", "-m", "copy"]):
            call("git", *step, cwd=copy)
        wanted = f"git+{copy.as_uri()}"
    call(sys.executable, "-m", "venv", "--without-pip", "env")
    [site] = Path("env").resolve().glob("lib/*/site-packages")
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    python = Path("env/bin/python").absolute()
    call(python, "-m", "pip", "install", *offline, "--ignore-installed", wanted)
    shutil.rmtree(copy)

    clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    assert call(python, "-c", "import tausweep; print(tausweep.__file__)", env=clean).startswith(
        str(site)
    )
    call("env/bin/tausweep", "init", env=clean)
    assert "2,048 of 2,048" in call("env/bin/tausweep", "run", "quickstart.yaml", env=clean)
    assert pl.read_parquet("runs/quickstart/episodes/*.parquet").height == 2048
    assert "<svg" in Path("runs/quickstart/report.html").read_text()
