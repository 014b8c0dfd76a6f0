import subprocess
from pathlib import Path

import pytest
import yaml

from support.programs import require
from support.servers import CONFIG

CASES = Path(__file__).with_name("alert-cases.yaml")


def check(program, *arguments):
    done = subprocess.run([require(program), *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
def test_alerts_fire_and_clear_when_they_should():
    assert "SUCCESS" in check("promtool", "test", "rules", CASES)


def test_every_alert_has_a_case_that_fires_and_one_that_does_not():
    groups = yaml.safe_load((CONFIG / "prometheus" / "rules.yaml").read_text())["groups"]
    alerts = {rule["alert"] for group in groups for rule in group["rules"] if "alert" in rule}
    cases = [case for test in yaml.safe_load(CASES.read_text())["tests"] for case in test["alert_rule_test"]]
    assert {case["alertname"] for case in cases if "exp_alerts" in case} == alerts
    assert {case["alertname"] for case in cases if "exp_alerts" not in case} == alerts


def test_prometheus_accepts_its_configuration():
    assert "2 rule files found" in check("promtool", "check", "config", CONFIG / "prometheus" / "prometheus.yaml")


def test_alertmanager_routes_an_alert_to_the_webhook():
    config = f"--config.file={CONFIG / 'alertmanager.yaml'}"
    assert check("amtool", "config", "routes", "test", config, "alertname=AgentStalled").strip() == "webhook"
