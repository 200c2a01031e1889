"""The manual's links lead somewhere, and the tutorial shows what its commands print."""

import contextlib
import io
import re
import shlex
from pathlib import Path

import pytest
import yaml

from tausweep.job.load import validate_job
from tests.support.shared import ROOT
from tests.support.sweeps import command

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
DECIMAL = re.compile(r"\d+\.\d+")


def printed_by(language, code):
    """Run a block of shell commands or of Python, and return its output."""
    if language == "python":
        with contextlib.redirect_stdout(io.StringIO()) as output:
            exec(code, {})
        return output.getvalue()
    results = [command(*shlex.split(line)[1:]) for line in code.splitlines()]
    assert all(result.returncode == 0 for result in results), results
    return "".join(result.stdout for result in results)


def lines_of(text):
    return {" ".join(line.split()) for line in text.splitlines() if line.strip()}


def test_the_tutorial_quotes_what_its_commands_print():
    steps, real_models = (ROOT / "docs/tutorial.md").read_text().split("## Use real models")
    job, outputs = {}, []
    for language, code in CODE_BLOCK.findall(steps):
        if language == "yaml":  # a later block replaces the keys that it has
            job |= yaml.safe_load(code)
            Path("study.yaml").write_text(yaml.safe_dump(job, sort_keys=False))
        elif language == "text":
            assert not lines_of(code) - lines_of(outputs[-1]), outputs[-1]
        else:
            outputs.append(printed_by(language, code))
    quoted = set(DECIMAL.findall(CODE_BLOCK.sub("", steps)))
    assert quoted
    assert not quoted - set(DECIMAL.findall("".join(outputs)))
    validate_job(yaml.safe_load(CODE_BLOCK.search(real_models)[2]))


def anchors_of(page):
    """Return the anchors that GitHub makes from a page's headings."""
    headings = re.findall(r"^#+ (.*)", CODE_BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_relative_link_resolves(page):
    for link in re.findall(r"\]\(([^)\s]+)\)", CODE_BLOCK.sub("", page.read_text())):
        if re.match(r"[a-z]+:", link):
            continue
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors_of(target), link
