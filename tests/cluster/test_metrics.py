"""A real Prometheus scrapes a sweep."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import polars as pl
import pytest
import yaml

import tausweep
from tests.support.ports import free_port, wait_until
from tests.support.provider import error
from tests.support.servers import program, prometheus
from tests.support.shared import ROOT
from tests.support.sweeps import sweep

pytestmark = pytest.mark.slow

DEPLOY = ROOT / "deploy"


def test_counters_match_the_parquet_and_every_query_runs(ray, provider):
    port, faults = free_port(), iter([error(500, "Once.")] * 3)
    provider.models["agent"] = lambda _: next(faults, "How can I help?")
    job = provider.job(trials=2, limits={"*": {"rpm": 1200}}, budget_usd=50, cache="cache")
    for model in (job["agents"]["a"], job["users"]["u"]):
        model["revision"] = "1"
    sweep(job, "earlier")
    faults = iter([error(500, "Once.")] * 3)
    config = (DEPLOY / "prometheus.yml").read_text().replace("head:9464", f"127.0.0.1:{port}")
    Path("prometheus.yml").write_text(re.sub(r"interval: \d+s", "interval: 1s", config))
    shutil.copy(DEPLOY / "alerts.yml", ".")
    with prometheus("prometheus.yml") as ask:
        wait_until(lambda: ask("query", query="up")["result"])
        run = sweep(job | {"trials": 60}, metrics_port=port)

        def last(series):
            found = ask("query", query=f"sum(last_over_time(tausweep_{series}[5m]))")["result"]
            return float(found[0]["value"][1])

        spend, calls = run.spend.collect(), run.calls.collect()
        paid = calls.filter(~pl.col("replayed"))
        expected = {
            'episodes_total{outcome="fail"}': 60,
            'episodes_total{outcome="pass"}': 0,
            'calls_total{role="user"}': spend.filter(role="user").height,
            "spend_usd_total": spend["cost_usd"].sum(),
            'tokens_total{kind="input"}': spend["input_tokens"].sum(),
            'tokens_total{kind="output"}': spend["output_tokens"].sum(),
            "call_latency_seconds_sum": paid["latency_s"].sum(),
            'call_latency_seconds_bucket{le="0.25"}': (paid["latency_s"] <= 0.25).sum(),
            "limiter_wait_seconds_count": spend.height + 3,
            "retries_total": 3,
            "cache_hits_total": 6,
            "episodes_in_flight": 0,
        }
        assert (paid["retries"].sum(), calls["replayed"].sum()) == (3, 6)
        assert {series: last(series) for series in expected} == pytest.approx(expected)

        series = ask("series", **{"match[]": '{__name__=~"tausweep_.*"}'})
        labels = {name for each in series for name in each}
        assert labels == {"__name__", "instance", "job", "kind", "le", "model", "outcome", "role"}
        times = spend["started_at"].dt.epoch("s")
        span = {"start": times.min(), "end": times.max(), "step": 1}
        for panel in json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]:
            for target in panel["targets"]:
                query = target["expr"].replace("$__rate_interval", "1m")
                assert ask("query_range", query=query, **span)["result"], query
        [group] = ask("rules")["groups"]
        assert [rule["health"] for rule in group["rules"]] == ["ok"] * 5
        used = {
            name for rule in group["rules"] for name in re.findall(r"tausweep_\w+", rule["query"])
        }
        assert used <= {each["__name__"] for each in series}
    assert tausweep.load("run").episodes.collect().height == 60


@pytest.mark.parametrize(
    ("alert", "series"),
    [
        (None, {}),
        (
            "SweepStalled",
            {
                "calls_total": "5x40",
                "retries_total": "5x40",
                'episodes_total{outcome="pass"}': "5x40",
            },
        ),
        ("SweepLosesTrials", {'episodes_total{outcome="outage"}': "0+5x40"}),
        ("SweepRetriesOften", {"retries_total": "0+50x40"}),
        ("SweepNearsBudget", {"run_spend_usd": "95x40"}),
        ("SweepHasNoWorker", {"workers": "0x40"}),
    ],
)
def test_each_alert_fires_for_its_own_cause(alert, series):
    healthy = {
        "calls_total": "0+100x40",
        'episodes_total{outcome="pass"}': "0+10x40",
        "retries_total": "0+1x40",
    }
    gauges = {
        "episodes_in_flight": 9,
        "workers": 2,
        "run_spend_usd": 5,
        "budget_usd": 100,
        "trials_graded": 1,
        "trials_planned": 9,
    }
    given = {name: f"{value}x40" for name, value in gauges.items()} | healthy | series
    firing = [{"labels": f'{{alertname="{alert}"}}', "value": 1}] * bool(alert)
    case = {
        "interval": "1m",
        "input_series": [{"series": f"tausweep_{n}", "values": v} for n, v in given.items()],
        "promql_expr_test": [
            {
                "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                "eval_time": "35m",
                "exp_samples": firing,
            }
        ],
    }
    Path("case.yml").write_text(
        yaml.dump({"rule_files": [str(DEPLOY / "alerts.yml")], "tests": [case]})
    )
    done = subprocess.run(
        [program("promtool"), "test", "rules", "case.yml"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
