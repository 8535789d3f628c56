import subprocess
from pathlib import Path

import pytest

from tests.support.needs import ROOT, program


def promtool(*arguments):
    done = subprocess.run([program("promtool"), *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("name", ["prometheus.yml", "many-gateways.yml"])
def test_scrape_configs_are_valid(name):
    promtool("check", "config", ROOT / "configs" / "prometheus" / name)


def test_rules_pass_their_unit_tests():
    promtool("test", "rules", Path(__file__).with_name("rules_test.yml"))
