"""The alert rules that Muster ships, as Prometheus reads them."""

import json
import re
import subprocess

import yaml

from tests.support import needs

RULES = needs.REPOSITORY / "deploy/prometheus/alerts.yaml"
ALERTS = [rule["alert"] for rule in yaml.safe_load(RULES.read_text())["groups"][0]["rules"]]
# Each series is its first value, and what it grows by each minute.
HEALTHY = {
    'up{job="muster",instance="leader"}': "1+0",
    'up{job="muster",instance="standby"}': "0+0",
    'muster_nodes{condition="ready"}': "8+0",
    "muster_gpus_idle": "2+0",  # That is no trouble while nothing waits.
    "muster_queue_jobs": "0+0",
    "muster_queue_oldest_seconds": "0+60",
    'muster_commit_seconds_bucket{le="0.1"}': "0+50",
    'muster_commit_seconds_bucket{le="1.0"}': "0+50",
    'muster_commit_seconds_bucket{le="+Inf"}': "0+50",
}
TROUBLES = {
    "MusterServerDown": {'up{job="muster",instance="leader"}': "0+0"},
    "MusterNodesUnreachable": {'muster_nodes{condition="unreachable"}': "1+0"},
    "MusterNodesClosed": {'muster_nodes{condition="cordoned"}': "1+0"},
    "MusterFaultyGPU": {"muster_nodes_with_faulty_gpus": "1+0"},
    "MusterIdleGPUs": {"muster_queue_jobs": "5+0"},
    "MusterLongWait": {"muster_queue_oldest_seconds": "200000+60"},
    "MusterSlowDatabase": {'muster_commit_seconds_bucket{le="0.1"}': "0+5"},
}


def case(series, firing):
    """For `promtool test rules`: after 25 hours of these series, just these alerts fire."""
    samples = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in firing]
    asked = 'count by (alertname) (ALERTS{alertstate="firing"})'
    return {
        "interval": "1m",
        "input_series": [
            {"series": name, "values": f"{values}x1500"} for name, values in series.items()
        ],
        "promql_expr_test": [{"expr": asked, "eval_time": "25h", "exp_samples": samples}],
    }


def test_each_alert_fires_on_its_trouble_and_on_no_other(tmp_path):
    promtool = needs.program("promtool")
    subprocess.run([promtool, "check", "rules", RULES], check=True)
    cases = [case(HEALTHY | TROUBLES[name], [name]) for name in ALERTS] + [case(HEALTHY, [])]
    (file := tmp_path / "cases.json").write_text(
        json.dumps({"rule_files": [str(RULES)], "evaluation_interval": "5m", "tests": cases})
    )
    subprocess.run([promtool, "test", "rules", file], check=True)


def test_the_server_has_every_metric_that_the_rules_use(fresh):
    fresh.start_server()
    served = fresh.api("GET", "/metrics")[1].decode()
    used = set(re.findall(r"muster_\w+", RULES.read_text()))
    assert used - set(re.findall(r"^muster_\w+", served, re.MULTILINE)) == set()
