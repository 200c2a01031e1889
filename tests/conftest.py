import os

import pytest
from hypothesis import settings

from tausweep.cluster.ray_instance import ray_running
from tausweep.plugins.subprocess_call import call_in_subprocess
from tests.support.provider import Provider
from tests.support.shared import FIXTURE

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

# A developer's real keys and endpoints must never be used by a test.
for name in list(os.environ):
    ends = ("_API_KEY", "_API_BASE", "_BASE_URL", "_PROXY", "_AUTH_TOKEN")
    if name.upper().endswith(ends) or name.startswith(("AWS_", "RAY_ADDRESS")):
        del os.environ[name]
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.fixture(autouse=True)
def _own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def ray():
    """One Ray for all the tests that this process runs."""
    with ray_running(2):
        yield


@pytest.fixture(params=[0, 1], ids=["in-process", "on-ray"])
def workers(request):
    """Runs a test on both executors."""
    if request.param:
        request.getfixturevalue("ray")
    return request.param


@pytest.fixture
def provider():
    with Provider() as server:
        yield server


def pytest_collection_modifyitems(items):
    """The longest tests start first, so that they do not run alone at the end."""
    items.sort(key=lambda item: item.path.name not in ("test_crashes.py", "test_nodes.py"))


@pytest.fixture(autouse=True)
def _fixture_domain_in_this_process(monkeypatch):
    """Hundreds of jobs name it, and a fresh interpreter for each would add minutes."""

    def read(function, packages):
        ours = set(packages) == {"fixture_domain"}
        return function() if ours else call_in_subprocess(function, packages)

    def check(function):
        if list(map(str, function.args[1])) != [FIXTURE]:
            call_in_subprocess(function)

    monkeypatch.setattr("tausweep.benchmarks.sources.call_in_subprocess", read)
    monkeypatch.setattr("tausweep.plugins.validate.call_in_subprocess", check)
