"""Measures a command's whole process tree, Ray's own processes included."""

import contextlib
import subprocess
import time
from collections import Counter
from dataclasses import dataclass

import psutil


@dataclass
class Usage:
    cpu: float
    wall: float
    status: int
    memory: int  # the peak of the tree, in bytes, with each shared page counted once
    by_process: Counter  # CPU seconds


def measure(command, **options):
    cpu, names, memory, start = {}, {}, 0, time.monotonic()
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen(list(map(str, command)), **quiet | options) as process:
        root, turn = psutil.Process(process.pid), 0
        while process.poll() is None:
            tree, held, turn = [], 0, turn + 1
            with contextlib.suppress(psutil.Error):
                tree = [root, *root.children(recursive=True)]
            for member in tree:
                with contextlib.suppress(psutil.Error):
                    cpu[member.pid] = sum(member.cpu_times()[:2])
                    names[member.pid] = "driver" if member is root else member.name()[:11]
                    if len(tree) == 1 or turn % 8 == 0:  # it is slow to read
                        held += member.memory_full_info().pss
            memory = max(memory, held)
            time.sleep(0.25 if len(tree) > 1 else 0.1)
    by_process = sum((Counter({names[pid]: cpu[pid]}) for pid in names), Counter())
    return Usage(
        sum(cpu.values()), time.monotonic() - start, process.returncode, memory, by_process
    )
