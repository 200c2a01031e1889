"""Kills, hangs and a full disk."""

import contextlib
import random
import resource
import signal
import subprocess
import time
from pathlib import Path

import polars as pl
import psutil
import pytest

import tausweep
from tausweep.analysis.status import status_of
from tausweep.errors import RunError
from tausweep.store.schema import TRIAL_KEY
from tests.support.ports import wait_until
from tests.support.shared import replaying, source
from tests.support.sweeps import COMMAND, cli, outcomes, standin_job, sweep, write_job

pytestmark = pytest.mark.slow


def workers(pid=None):
    """The worker processes that this test process, or its child `pid`, has started."""
    found = []
    for process in psutil.Process(pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if "".join(process.cmdline()).startswith("ray::Worker"):
                found.append(process)
    return found


def left_over(processes):
    psutil.wait_procs(processes, timeout=20)
    alive = []
    for process in processes:
        with contextlib.suppress(psutil.Error):
            if process.status() != psutil.STATUS_ZOMBIE:
                alive.append(process)
    return alive


def test_ten_kills_of_workers_and_the_driver_leave_the_undisturbed_result(ray):
    chance = random.Random(7)
    victims = chance.sample(["driver"] * 4 + ["worker"] * 6, 10)
    airline = {"b": {"source": source("installed"), "domains": ["airline"]}}
    with replaying("results/airline_gpt-5.4.json.gz") as server:
        clean = sweep(server.job(airline, trials=4), "clean", workers=2)
    with replaying("results/airline_gpt-5.4.json.gz", latency=0.05) as server:
        job = write_job(server.job(airline, trials=4, max_concurrency=8))
        command = [*COMMAND, "run", job, "-o", "run", "--workers", "2"]
        driver = None
        for victim in victims:
            driver = driver or subprocess.Popen(command)
            target = server.stats()["served"] + chance.randint(60, 200)
            wait_until(lambda target=target: server.stats()["served"] > target, driver)
            if victim == "worker":
                chance.choice(wait_until(lambda pid=driver.pid: workers(pid), driver)).kill()
                continue
            family = workers(driver.pid)  # Ray's idle agents take a minute longer to leave
            driver.kill()
            driver.wait()
            driver = None
            assert left_over(family) == []
            assert (
                not pl.read_parquet("run/episodes/*.parquet")
                .select(TRIAL_KEY)
                .is_duplicated()
                .any()
            )
        assert (driver or subprocess.Popen(command)).wait(timeout=240) == 0
        served = server.stats()["served"]
    run, needed = tausweep.load("run"), clean.spend.collect().height
    assert outcomes(run) == outcomes(clean)
    assert pl.read_parquet("run/spend/*.parquet").height == needed
    # At most 8 calls are in flight, and 8 / 0.05 replies arrive in a second.
    assert needed <= served <= needed + 10 * (8 + 160)
    print(f"{served - needed} of {needed} calls were paid twice")


def test_ctrl_c_keeps_what_was_paid_for_and_leaves_no_process(provider):
    answer = provider.models["agent"]
    provider.models["agent"] = lambda body: time.sleep(60)
    job = provider.job(trials=5)
    command = [*COMMAND, "run", write_job(job), "-o", "run", "--workers", "1"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as driver:
        wait_until(lambda: len(provider.bodies("agent")) == 5, driver)
        family = psutil.Process(driver.pid).children(recursive=True)
        for process in (psutil.Process(driver.pid), *family):  # as a terminal does
            process.send_signal(signal.SIGINT)
        said = driver.communicate(timeout=50)[1]
    assert (driver.returncode, left_over(family)) == (3, [])
    assert "the same command resumes" in said
    assert "Traceback" not in said
    assert status_of(tausweep.load("run")).missing_by_reason == {"interrupted": 5}
    provider.models["agent"] = answer
    assert sweep(job).episodes.collect().height == 5
    assert len(provider.bodies("user")) == 10


def test_a_worker_that_stops_answering_is_replaced(ray, provider):
    frozen = []

    def freeze_once(body):
        if not frozen:
            frozen.extend(workers())
            for process in frozen:
                process.suspend()
        return "Hello."

    provider.models["agent"] = freeze_once
    run = sweep(provider.job(trials=3, timeouts={"worker": 3}), workers=1)
    assert run.episodes.collect().height == 3
    assert set(run.failures.collect()["reason"]) == {"worker_lost"}
    assert left_over(frozen) == []


def test_an_episode_that_kills_its_worker_is_set_aside(ray, provider):
    def kill_on_trial_0(body):
        if body["seed"] == 626729:
            port = next(seen.port for seen in provider.seen if seen.body is body)
            for process in workers():
                with contextlib.suppress(psutil.Error):
                    if any(c.laddr.port == port for c in process.net_connections()):
                        process.kill()
        time.sleep(0.5)
        return "Hello."

    provider.models["agent"] = kill_on_trial_0
    status = status_of(sweep(provider.job(trials=6), workers=1))
    assert (status.graded, status.missing_by_reason) == (5, {"kills_worker": 1})


def test_a_full_disk_is_a_clear_error_and_earlier_parts_still_load():
    sweep(standin_job(tasks=2))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(RunError, match=r"Cannot write run.*File too large.*intact"):
            sweep(standin_job(tasks=2, trials=200))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert pl.read_parquet("run/episodes/*.parquet").height >= 2
    assert not list(Path("run").rglob("*.tmp"))
    assert cli("status", "run").returncode == 0
    run = sweep(standin_job(tasks=2, trials=200))
    assert run.spend.collect().height == run.calls.collect().height
    assert status_of(run).missing == 0
