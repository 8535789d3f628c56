import re
import subprocess
from pathlib import Path

import yaml

from kpcamon.fleet.manifest import load_manifest
from kpcamon.training.tags import TagPattern
from kpcamon_agent.config.schema import Config
from kpcamon_agent.config.yamlfile import load_yaml
from tests.support import needs

PAGE = (Path(__file__).parents[2] / "docs/fleet.md").read_text("utf-8")


def test_the_examples_load(tmp_path):
    site, manifest, agent = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)
    path = tmp_path / "example.yaml"
    path.write_text(site)
    assert [asset.tagged for asset in load_manifest(path).assets] == ["P1", "P3", "Fan"]
    path.write_text(manifest)
    assert [asset.name for asset in load_manifest(path)] == ["pump-1", "pump-2", "mill"]
    path.write_text(agent)
    assert load_yaml(path, Config).metrics.address == ("0.0.0.0", 9754)


def test_the_patterns_mean_what_the_table_says():
    rows = re.findall(r"^\| `(.*)` \| `'(.*)'` \| `(.*)` \| `(.*)` \|$", PAGE, re.MULTILINE)
    assert len(rows) == 4
    for tag, pattern, machine, sensor in rows:
        assert TagPattern(pattern).split(tag) == (machine, sensor)


def test_the_queries_are_promql(tmp_path):
    queries = re.findall(r"\| `([^`]*(?:kpcamon|process)_[^`]*)` \|", PAGE)
    rules = [{"record": f"q{i}", "expr": query.replace("\\|", "|")} for i, query in enumerate(queries)]
    (tmp_path / "rules.yml").write_text(yaml.dump({"groups": [{"name": "docs", "rules": rules}]}))
    command = [needs.program("promtool"), "check", "rules", tmp_path / "rules.yml"]
    assert "SUCCESS: 9 rules" in subprocess.run(command, capture_output=True, text=True).stdout
