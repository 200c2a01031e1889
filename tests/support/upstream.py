"""Runs upstream's own code in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

from tausweep.models.wires.litellm import NO_DOWNLOADS
from tests.support.shared import ROOT


def python(source, *arguments, variables=None, **options):
    """`source` is `installed`, or a checkout to put first on the path."""
    paths = [ROOT] if source == "installed" else [Path(source, "src"), source, ROOT]
    given = {"PYTHONPATH": os.pathsep.join(map(str, paths)), "COLUMNS": "200"}
    if source != "installed":
        given["TAU2_DATA_DIR"] = str(Path(source, "data"))
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | NO_DOWNLOADS | given | (variables or {}),
        capture_output=True,
        text=True,
        **options,
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout


def tau2(source, *arguments, **options):
    code = "from tau2.cli import main\ntry: main()\nexcept EOFError: pass"
    return python(source, "-c", code, *arguments, **options)
