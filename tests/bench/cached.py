"""How much of Anthropic's token quota a run uses when 95% of its input is read from the cache.

    python -m tests.bench.cached [input] [output] [learned] [--seconds S] [--latency S]

The server keeps a bucket for uncached input and one for output, as Anthropic's documentation
describes. Each holds 10 seconds of its quota, and a call that finds one empty gets a 429.
"""

import argparse
import math
import random
import signal
import subprocess
import tempfile
import threading
import time
from pathlib import Path

from tests.support import native
from tests.support.provider import Http, Provider
from tests.support.shared import FIXTURE
from tests.support.sweeps import COMMAND, write_job

PROMPT, CACHED, OUTPUT, DEPTH = 10_000, 0.95, 150, 10


class Anthropic:
    def __init__(self, quotas, latency):
        self.quotas, self.latency, self.lock = quotas, latency, threading.Lock()
        self.left = {unit: quota / 60 * DEPTH for unit, quota in quotas.items()}
        self.served, self.refused, self.at = [], 0, time.monotonic()
        self.chance = random.Random(0)

    def __call__(self, body):
        with self.lock:
            now = time.monotonic()
            for unit, quota in self.quotas.items():
                refilled = self.left[unit] + (now - self.at) * quota / 60
                self.left[unit] = min(refilled, quota / 60 * DEPTH)
            self.at = now
            fresh = round(PROMPT * (1 - CACHED) * self.chance.expovariate(1)) + 1
            used = {"input": fresh, "output": round(OUTPUT * self.chance.expovariate(1)) + 1}
            wait = max((used[u] - self.left[u]) * 60 / quota for u, quota in self.quotas.items())
            if wait > 0:
                self.refused += 1
                error = {"type": "error", "error": {"type": "rate_limit_error", "message": "Wait."}}
                return Http(429, error, self.headers() | {"retry-after": math.ceil(wait)})
            self.left = {unit: self.left[unit] - used[unit] for unit in used}
            self.served.append((now, used))
            headers = self.headers()
        time.sleep(self.latency)
        usage = {f"{unit}_tokens": count for unit, count in used.items()}
        usage["cache_read_input_tokens"] = round(PROMPT * CACHED)
        return Http(
            200, native.messages({"type": "text", "text": "Go on."}, usage=usage).body, headers
        )

    def headers(self):
        return {
            f"anthropic-ratelimit-{unit}-tokens-{name}": round(amounts[unit])
            for name, amounts in (("limit", self.quotas), ("remaining", self.left))
            for unit in self.quotas
        }


def measure(name, seconds, latency):
    unit = "output" if name == "output" else "input"
    quotas = {"input": 1_000_000, "output": 200_000 if name == "output" else 1_000_000}
    limits = {} if name == "learned" else {"tpm": quotas["input"], "output_tpm": quotas["output"]}
    with Provider() as provider, tempfile.TemporaryDirectory() as scratch:
        agent = native.agent(provider, "messages", server := Anthropic(quotas, latency))
        job = {
            "benchmarks": {"demo": {"source": FIXTURE, "task_ids": ["port-1"]}},
            "agents": {"claude": agent},
            "users": {"u": {"model": "standin/user"}},
            "addenda": {"long": {"agent": "word " * (PROMPT * 4 // 5)}},
            "limits": {"claude-*": limits} if limits else {},
            "trials": 50_000,
            "max_concurrency": 300,
        }
        path = write_job(job, Path(scratch, "job.yaml"))
        command = [*COMMAND, "run", path, "-o", Path(scratch, "run"), "--workers", "1"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as run:
            while run.poll() is None and not server.served:
                time.sleep(0.2)
            time.sleep(seconds)
            run.send_signal(signal.SIGINT)
    end = server.served[0][0] + seconds
    allowed = quotas[unit] / 60 * seconds
    used = sum(counts[unit] for at, counts in server.served if at <= end)
    throttled = server.refused / (server.refused + len(server.served))
    print(f"{name}: {used / allowed:.1%} of the {unit} quota used, {throttled:.2%} throttled")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["input", "output", "learned"])
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--latency", type=float, default=2)
    options = parser.parse_args()
    for name in options.parts:
        measure(name, options.seconds, options.latency)


if __name__ == "__main__":
    main()
