"""Material from outside the repository. A test that needs some skips where it is absent."""

import contextlib
import gzip
import importlib.util
import json
import os
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FIXTURE = f"{ROOT}/tests/support/fixture_domain.host:Fixture"
SHARED = ROOT.parent / "shared"
# A model for each of tausweep's own wires, with the settings that put it there.
MODELS = {
    "chat": ("gpt-5.2", {}),
    "responses": ("openai/responses/gpt-5.5", {"reasoning_effort": "high"}),
    "messages": ("anthropic/claude-opus-5", {"reasoning_effort": "high"}),
    "gemini": ("gemini/gemini-3.1-pro-preview", {"reasoning_effort": "high"}),
}


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"../shared/{name} is absent")
    return SHARED / name


def results(name):
    return shared(f"data/results/{name}.json.gz")


def read_results(name):
    return json.loads(gzip.decompress(results(name).read_bytes()))


def source(variable):
    """`installed`, or the checkout that an environment variable names."""
    if variable == "installed":
        if importlib.util.find_spec("tau2") is None:
            pytest.skip("the tau2 extra is not installed")
        return variable
    if not os.environ.get(variable):
        pytest.skip(f"{variable} does not name a checkout")
    return os.environ[variable]


class Replay:
    def __init__(self, url, log):
        self.url, self.log = url, log

    def stats(self):
        with urllib.request.urlopen(self.url.removesuffix("/v1") + "/stats") as response:
            return json.load(response)

    def requests(self):
        return [json.loads(line) for line in self.log.read_text().splitlines()]

    def fingerprints(self):
        return sorted(entry["fingerprint"] for entry in self.requests())

    def job(self, benchmarks, transport="direct", **fields):
        """`transport` may also name one of MODELS, which then plays every role."""

        def model(name):
            if transport in MODELS:
                model, params = MODELS[transport]
                return {"model": model, "params": params, "api_base": self.url}
            price = {"input": 2, "output": 8}
            where = {"api_base": self.url, "transport": transport}
            return {"model": f"openai/replay-{name}", "price": price, **where}

        roles = {"agents": {"a": model("agent")}, "users": {"u": model("user")}}
        return {"benchmarks": benchmarks, **roles, "judge": model("judge"), **fields}


@contextlib.contextmanager
def replaying(*files, log=None, native=False, **flags):
    """Replay these files of ../shared/data over Chat, or if `native`, over every provider's API."""
    command = [sys.executable, shared(f"tools/{'native' if native else 'replay'}_provider.py")]
    command += [shared(f"data/{file}") for file in files]
    command += [f"--{name}={value}" for name, value in (flags | {"log": log}).items() if value]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Replay(process.stdout.readline().strip(), log)
        finally:
            process.kill()
