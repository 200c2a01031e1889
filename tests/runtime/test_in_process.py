"""`--workers 0` plays in the caller's process, and leaves that process as it found it."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import tausweep
from tausweep.analysis.status import status_of
from tests.support.ports import wait_until
from tests.support.sweeps import COMMAND, cli, command, outcomes, standin_job, sweep, write_job

BUILTIN = {"b": {"source": "builtin", "num_tasks": 1}}


def job_with(*lines):
    """Save an agent whose `reply` has these lines, and return a job that uses it."""
    body = "".join(f"        {line}\n" for line in lines)
    head = "import os, threading, time\nclass Mine:\n    def reply(self, turn):\n"
    Path("mine.py").write_text(head + body)
    agents = {"a": {"model": "standin/oracle", "plugin": "mine:Mine"}}
    return standin_job(benchmarks=BUILTIN, agents=agents, max_steps=2)


def said(run):
    return run.messages.filter(turn=2).collect()["content"].item()


def test_it_gives_the_episodes_that_ray_gives(ray):
    job = standin_job(tasks=8, trials=2, modes=["default", "no-user"])
    assert outcomes(sweep(job, "here")) == outcomes(sweep(job, "there", workers=2))


def test_a_plug_in_runs_in_the_callers_thread_and_an_edit_is_seen_by_the_next_run():
    path = list(sys.path)
    first = sweep(job_with("return f'{os.getpid()} {threading.get_ident()}'"), "first")
    assert said(first) == f"{os.getpid()} {threading.get_ident()}"
    assert said(sweep(job_with("return 'Edited.'"), "second")) == "Edited."
    assert (sys.path, "mine" in sys.modules) == (path, False)


def test_a_debugger_stops_in_the_plug_ins_own_file_and_ray_is_never_imported():
    Path("no-ray").mkdir()
    Path("no-ray/ray.py").write_text("raise SystemExit('Ray was imported')")
    job = write_job(job_with("answer = 6 * 7", "breakpoint()", "return 'Hello.'"))
    variables = {k: v for k, v in os.environ.items() if k != "PYTHONBREAKPOINT"}
    variables["PYTHONPATH"] = "no-ray"
    done = cli("run", job, "--workers", 0, input="p answer + 1\nc\n", env=variables)
    assert done.returncode == 0, done.stderr
    assert str(Path("mine.py").resolve()) in done.stdout
    assert "(Pdb) 43" in done.stdout


def test_a_plug_in_sees_the_jobs_variables_and_the_caller_keeps_none(workers):
    Path(".env").write_text("LAB_SETTING=beside-the-job")
    before = dict(os.environ)
    run = sweep(job_with("return os.environ['LAB_SETTING']"), workers=workers)
    assert (said(run), dict(os.environ)) == ("beside-the-job", before)


def test_ctrl_c_gets_through_a_plug_in_that_blocks():
    job = write_job(job_with("open('begun', 'w').close()", "time.sleep(100)") | {"trials": 3})
    arguments = [*COMMAND, "run", job, "-o", "run", "--workers", "0"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as driver:
        wait_until(Path("begun").exists, driver)
        driver.send_signal(signal.SIGINT)
        errors = driver.communicate(timeout=60)[1]
    assert (driver.returncode, "Traceback" in errors) == (3, False), errors
    status = status_of(tausweep.load("run"))
    assert status.missing_by_reason == {"interrupted": 3}
    assert status.calls >= 1


def test_what_one_process_cannot_do_is_refused():
    job = write_job(standin_job())
    for flags, cause in [((0, "--address", "auto"), "takes no --address"), ((-1,), "workers")]:
        done = command("run", job, "--workers", *flags)
        assert (done.returncode, cause in done.stderr) == (2, True)
