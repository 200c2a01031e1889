"""Ctrl-C, SIGTERM and SIGHUP stop a command alike, however many come and whenever they do."""

import contextlib
import json
import os
import pty
import signal
import subprocess
import time
from pathlib import Path

import pytest

import tausweep
from tausweep.runtime.interrupts import SIGNALS, catching_interrupts, interruptible
from tausweep.store.writer import RunWriter
from tests.support.ports import wait_until
from tests.support.shared import FIXTURE
from tests.support.sweeps import COMMAND, command, standin_job, sweep, write_job


@pytest.fixture(autouse=True)
def _not_under_nohup():
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGHUP, before)


def status(folder="run"):
    return json.loads(Path(folder, "manifest.json").read_text())["status"]


@pytest.mark.parametrize("number", SIGNALS)
def test_a_signal_waits_for_the_end_of_a_block_and_the_callers_handler_comes_back(number):
    before, reached = signal.getsignal(number), []
    with pytest.raises(KeyboardInterrupt), catching_interrupts():
        signal.raise_signal(number)
        reached.append(True)
    assert (reached, signal.getsignal(number)) == ([True], before)


def test_a_second_signal_does_not_break_into_the_cleaning_up_after_the_first():
    reached = []
    with pytest.raises(KeyboardInterrupt), interruptible():
        try:
            signal.raise_signal(signal.SIGTERM)
            reached.append("the rest of the work")
        finally:
            signal.raise_signal(signal.SIGINT)
            reached.append("the cleaning up")
    assert reached == ["the cleaning up"]


def test_nohup_is_honoured(provider):
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    provider.models["agent"] = lambda _: os.kill(os.getpid(), signal.SIGHUP) or "Hello."
    assert command("run", write_job(provider.job()), "--workers", 0).returncode == 0


@pytest.mark.parametrize("step", ["recover", "upgrade", "add", "flush"])
@pytest.mark.parametrize("name", ["run", "review", "regrade"])
def test_signals_at_each_step_of_the_writer_lose_no_paid_call(provider, monkeypatch, name, step):
    provider.models["critic"] = lambda _: '{"errors": [], "broke_policy": false, "loophole": false}'
    provider.models["judge"] = lambda _: (
        '{"results": [{"expectedOutcome": "e", "metExpectation": true}]}'
    )
    judged = {"demo": {"source": FIXTURE, "task_ids": ["unpaid-0"]}}
    sweep(standin_job(benchmarks=judged, agents={"a": {"model": "standin/oracle"}}), "old")
    folder, *arguments = {
        "run": ["run", write_job(provider.job()), "-o", "run", "--workers", 0],
        "review": ["old", "old", "--model", json.dumps(provider.model("critic"))],
        "regrade": ["new", "old", "-o", "new", "--judge", json.dumps(provider.model("judge"))],
    }[name]
    real = getattr(RunWriter, step)

    def signalled(*given):
        for number in SIGNALS:
            signal.raise_signal(number)
        return real(*given)

    with monkeypatch.context() as patched:
        patched.setattr(RunWriter, step, signalled)
        done = command(name, *arguments)
    assert (done.returncode, "same command resumes" in done.stderr) == (3, True), done.stderr
    assert not Path(folder, "manifest.json").exists() or status(folder) != "running"
    assert command(name, *arguments).returncode == 0
    models = tausweep.load(folder).spend.collect()["model"]
    assert (
        models.str.starts_with("openai/").sum() == len(provider.seen) == (3 if name == "run" else 1)
    )


@contextlib.contextmanager
def paying(provider, workers, **options):
    provider.models["user"] = lambda _: time.sleep(0.1) or "Go on."
    job = write_job(provider.job(trials=40, max_concurrency=4))
    arguments = [*COMMAND, "run", job, "-o", "run", "--workers", str(workers)]
    with subprocess.Popen(arguments, start_new_session=True, **options) as driver:
        try:
            wait_until(lambda: len(provider.seen) > 20, driver)
            yield driver
        finally:
            driver.kill()
    assert (driver.returncode, status()) == (3, "incomplete")
    assert tausweep.load("run").spend.collect().height == len(provider.seen)


@pytest.mark.slow
@pytest.mark.parametrize("count", [0, 1])
def test_a_terminal_that_is_closed(provider, count):
    ours, theirs = pty.openpty()
    with paying(provider, count, stdin=theirs, stdout=theirs, stderr=theirs) as driver:
        os.close(ours)
        os.close(theirs)
        closed_at = len(provider.seen)
        wait_until(
            lambda: len(provider.seen) > closed_at + 200, driver
        )  # its progress goes nowhere
        os.killpg(driver.pid, signal.SIGHUP)
        driver.wait(60)


@pytest.mark.slow
@pytest.mark.parametrize("count", [0, 1])
def test_ctrl_c_that_is_held_down(provider, count):
    with Path("log").open("w") as log, paying(provider, count, stderr=log) as driver:
        while driver.poll() is None:
            os.killpg(driver.pid, signal.SIGINT)
            time.sleep(0.002)
    said = Path("log").read_text()
    assert ("Traceback" in said, said.count("Interrupted")) == (False, 1), said
