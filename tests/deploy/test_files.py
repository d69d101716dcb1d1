"""No container or cluster runs here, so each file is put to its own tool's validator."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import fields
from pathlib import Path

import pytest
import yaml

from sampleguard.settings import Settings
from tests.support.data import ROOT
from tests.support.programs import SAMPLEGUARD, free_port, output_of, sampleguard, started

pytestmark = pytest.mark.real

DEPLOY = ROOT / "deploy"
CHOSEN = {"GRAFANA_PASSWORD": "chosen", "MODEL_PATH": str(ROOT)}


def compose(*names, chosen=CHOSEN):
    flags = [part for name in names for part in ("-f", DEPLOY / name)]
    environment = {"PATH": os.environ["PATH"], **chosen}
    config = output_of("docker-compose", *flags, "config", "--format", "json", env=environment)
    return json.loads(config)["services"]


@pytest.mark.parametrize("name", ["compose.yaml", "compose.existing.yaml"])
def test_compose_wires_its_services_together_on_loopback(name):
    services = compose(name)
    scrape = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())["scrape_configs"]
    host, port = scrape[0]["static_configs"][0]["targets"][0].split(":")
    assert services[host]["environment"]["SAMPLEGUARD_ADMIN_LISTEN"].endswith(f":{port}")
    assert {p["host_ip"] for s in services.values() for p in s.get("ports", ())} == {"127.0.0.1"}
    mounts = [v for s in services.values() for v in s["volumes"] if v["type"] == "bind"]
    assert all(Path(mount["source"]).is_dir() for mount in mounts)
    store = compose(name, "compose.valkey.yaml")["sampleguard"]["environment"]["SAMPLEGUARD_STORE"]
    assert store == "valkey://valkey:6379"


@pytest.mark.parametrize("name", ["compose.yaml", "compose.existing.yaml"])
def test_compose_mounts_the_models_read_only(name):
    proxy = compose(name)["sampleguard"]
    (mount,) = (
        v for v in proxy["volumes"] if v["target"] == proxy["environment"]["SAMPLEGUARD_MODELS"]
    )
    assert (mount["source"], mount["read_only"]) == (str(ROOT), True)


def test_compose_gives_openarc_the_gpu_and_no_way_around_the_proxy():
    services = compose("compose.yaml")
    assert services["sampleguard"]["environment"]["SAMPLEGUARD_UPSTREAM"] == "http://openarc:8000"
    assert "/dev/dri" in str(services["openarc"]["devices"])
    assert "ports" not in services["openarc"]


def test_compose_does_not_start_without_a_password():
    with pytest.raises(AssertionError, match="choose a password"):
        compose("compose.existing.yaml", chosen={})


@pytest.mark.parametrize("folder", ["base", "with-valkey"])
def test_kustomize_builds_a_pod_whose_parts_refer_to_each_other(folder):
    built = yaml.safe_load_all(output_of("kubectl", "kustomize", DEPLOY / "kubernetes" / folder))
    objects = {(each["kind"], each["metadata"]["name"]): each for each in built}
    pod = objects["Deployment", "inference"]["spec"]["template"]["spec"]
    (proxy,) = (each for each in pod["containers"] if each["name"] == "sampleguard")
    environment = {each["name"]: each["value"] for each in proxy["env"]}
    ports = {each["name"]: each["containerPort"] for each in proxy["ports"]}
    (scraped,) = objects["PodMonitor", "sampleguard"]["spec"]["podMetricsEndpoints"]
    assert environment["SAMPLEGUARD_ADMIN_LISTEN"].endswith(f":{ports[scraped['port']]}")
    assert ports[objects["Service", "inference"]["spec"]["ports"][0]["targetPort"]] == 8400
    assert ("ConfigMap", pod["volumes"][-1]["configMap"]["name"]) in objects
    assert ("SAMPLEGUARD_STORE" in environment) == (("Service", "valkey") in objects)


def test_systemd_takes_the_unit_and_rates_it_as_hardened(tmp_path):
    unit = tmp_path / "sampleguard.service"
    text = (DEPLOY / unit.name).read_text()
    unit.write_text(text.replace("/opt/sampleguard/bin/sampleguard", shutil.which("true")))
    assert output_of("systemd-analyze", "verify", unit) == ""
    assert "OK" in output_of("systemd-analyze", "security", "--offline=1", "--threshold=20", unit)


def test_the_images_health_check_follows_the_admin_address():
    line = re.search(
        r"HEALTHCHECK .*? CMD (\[.*?\"\])\n", (DEPLOY / "Dockerfile").read_text(), re.S
    )
    check, port = json.loads(line[1].replace("\\\n", "")), free_port()
    environment = os.environ | {
        "SAMPLEGUARD_UPSTREAM": f"127.0.0.1:{free_port()}",
        "SAMPLEGUARD_UPSTREAM_KEY": "",
        "SAMPLEGUARD_LISTEN": "127.0.0.1:0",
        "SAMPLEGUARD_ADMIN_LISTEN": f"127.0.0.1:{port}",
    }
    with started([*SAMPLEGUARD, "serve"], port, env=environment):
        assert subprocess.run(check, env=environment).returncode == 0
    assert subprocess.run(check, env=environment, capture_output=True).returncode == 1


def test_every_variable_that_is_set_is_one_that_the_proxy_reads():
    text = "".join(path.read_text() for path in DEPLOY.rglob("*") if path.is_file())
    used = set(re.findall(r"SAMPLEGUARD_(\w+)", text))
    assert {"UPSTREAM"} <= used <= {field.name.upper() for field in fields(Settings)}


def test_the_sample_policies_and_the_scrape_config_are_sound():
    assert sampleguard("policy", "check", *DEPLOY.rglob("policies")).stdout.startswith("No faults")
    assert "SUCCESS" in output_of(
        "promtool", "check", "config", DEPLOY / "prometheus/prometheus.yml"
    )
