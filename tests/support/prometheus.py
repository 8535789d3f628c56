"""A real Prometheus with the shipped config and rules, only faster, on a free loopback port."""

import http.client
import json
import subprocess
from contextlib import closing
from urllib.parse import urlencode

import yaml

from tests.support.broker import free_port, wait_for
from tests.support.needs import ROOT, program

SHIPPED = ROOT / "configs" / "prometheus"


class Prometheus:
    """`with Prometheus(tmp_path, port) as prometheus:` scrapes the agent on that port twice a second."""

    def __init__(self, folder, agent_port):
        self.folder, self.port = folder / "prometheus", free_port()
        self.folder.mkdir()
        config = yaml.safe_load((SHIPPED / "prometheus.yml").read_text())
        config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
        config["scrape_configs"][0]["static_configs"] = [{"targets": [f"127.0.0.1:{agent_port}"]}]
        (self.folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        for name in config["rule_files"]:
            groups = yaml.safe_load((SHIPPED / name).read_text())["groups"]
            hurried = [group | {"interval": "500ms"} for group in groups]
            (self.folder / name).write_text(yaml.safe_dump({"groups": hurried}))

    def __enter__(self):
        options = [
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            f"--web.listen-address=127.0.0.1:{self.port}",
        ]
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen([program("prometheus"), *options], cwd=self.folder, stderr=log)
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def wait_until_scraping(self):
        log = (self.folder / "log").read_text
        wait_for(lambda: "ready to receive web requests" in log(), 60, log)
        wait_for(lambda: self.query("up == 1"), 60, log)

    def api(self, path, **parameters):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)) as connection:
            connection.request("GET", f"/api/v1/{path}?{urlencode(parameters)}")
            answer = json.load(connection.getresponse())
        assert answer["status"] == "success", (answer, parameters)
        return answer["data"]

    def query(self, expr):
        """The series now, as (labels, value) pairs."""
        return [(each["metric"], float(each["value"][1])) for each in self.api("query", query=expr)["result"]]

    def firing(self):
        return [alert for alert in self.api("alerts")["alerts"] if alert["state"] == "firing"]
