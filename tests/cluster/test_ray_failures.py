"""Ray starts slowly, fails to start, or dies. The run saves, and nothing goes on paying."""

import contextlib
import json
import os
import resource
import subprocess
import time
from pathlib import Path

import psutil
import pytest

import tausweep
from tests.support.ports import wait_until
from tests.support.servers import Cluster, family, running
from tests.support.sweeps import COMMAND, cli, standin_job, sweep, write_job

pytestmark = pytest.mark.slow

BUILTIN = {"b": {"source": "builtin", "num_tasks": 1}}
IN_FLIGHT = 4


def named(program, processes):
    for process in processes:
        with contextlib.suppress(psutil.Error):
            if process.name() == program:
                return process
    return None


def is_over(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextlib.contextmanager
def paying(provider, *flags, **options):
    """Start a run that would go on for minutes, and yield its driver once it has stored calls."""
    provider.models["user"] = lambda _: time.sleep(0.2) or "Go on."
    job = provider.job(benchmarks=BUILTIN, trials=40, max_concurrency=IN_FLIGHT)
    command = [*COMMAND, "run", write_job(job), "-o", "run", "--workers", "1", *flags]
    with running(command, "log", **options) as driver:
        wait_until(lambda: any(Path("run/cache").glob("*.parquet")), driver)
        yield driver


def complaints():
    """What the run said, but for its progress and its doubts of the provider's fixed counts."""
    lines = Path("log").read_text().splitlines()
    return [line for line in lines if not line.endswith(" left") and "input tokens" not in line]


def wait_for_silence(provider):
    def is_silent():
        before = len(provider.seen)
        time.sleep(1.5)
        return len(provider.seen) == before

    wait_until(is_silent, seconds=30)


def test_the_start_waits_for_none_of_rays_own_python_programs():
    Path("hook").mkdir()
    Path("hook/sitecustomize.py").write_text(
        "import sys\n"
        "if any('/ray/' in word and 'worker.py' not in word for word in sys.orig_argv[:3]):\n"
        f"    open({str(Path('started').resolve())!r}, 'a').write(str(sys.orig_argv[:3]))\n"
    )
    job = write_job(standin_job(benchmarks=BUILTIN))
    done = cli(
        "run", job, "--workers", 1, env=os.environ | {"PYTHONPATH": str(Path("hook").resolve())}
    )
    assert (done.returncode, Path("started").exists()) == (0, False), done.stderr


def test_a_ray_that_cannot_start_is_one_message():
    def lower():
        resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))

    job = write_job(standin_job(benchmarks=BUILTIN))
    done = cli("run", job, "-o", "run", "--workers", 1, preexec_fn=lower)
    [said] = done.stderr.splitlines()
    assert (done.returncode, "Ray cannot start" in said, "--workers 0" in said) == (3, True, True)
    assert json.loads(Path("run/manifest.json").read_text())["status"] == "incomplete"


@pytest.mark.parametrize("program", ["raylet", "gcs_server"])
def test_the_death_of_a_private_ray_is_one_message_and_the_run_resumes(provider, program):
    with paying(provider) as driver:
        processes = family(driver)
        named(program, processes).kill()
        assert driver.wait(120) == 3
    [said] = complaints()
    assert said.startswith("error: Ray has stopped")
    wait_until(lambda: all(map(is_over, processes)))
    assert json.loads(Path("run/manifest.json").read_text())["status"] == "incomplete"
    provider.models["user"] = lambda _: "###STOP###"
    assert sweep(provider.job(benchmarks=BUILTIN, trials=40)).episodes.collect().height == 40


def test_workers_wait_for_a_stopped_driver_and_end_with_a_killed_one(provider):
    with paying(provider) as driver:
        processes = family(driver)
        processes[0].suspend()
        wait_for_silence(provider)
        paused_at = len(provider.seen)
        processes[0].resume()
        wait_until(lambda: len(provider.seen) > paused_at + IN_FLIGHT, driver)
        driver.kill()
        wait_until(lambda: all(map(is_over, processes)))
    assert tausweep.load("run").failures.collect().is_empty()


def test_on_a_cluster_the_loss_of_the_drivers_raylet_stops_the_run(provider):
    with Cluster() as cluster:
        cluster.add_node()
        impatient = cluster.environment | {"RAY_gcs_rpc_server_reconnect_timeout_s": "10"}
        with paying(provider, "--address", cluster.address, env=impatient) as driver:
            named("raylet", family(cluster.head)).kill()
            with contextlib.suppress(subprocess.TimeoutExpired):
                driver.wait(200)
            assert driver.returncode == 3, complaints()
        wait_for_silence(provider)
    assert complaints()[-1].startswith("error: Ray has stopped")
    assert json.loads(Path("run/manifest.json").read_text())["status"] == "incomplete"
