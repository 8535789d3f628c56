import argparse

import pytest

from kpcamon_agent.errors import InputError
from kpcamon_agent.tools import shipped_files
from tests.support.needs import ROOT

UNIT = "systemd/kpcamon-agent.service"


def files(*arguments):
    parser = argparse.ArgumentParser()
    shipped_files.add_arguments(parser)
    return shipped_files.run(parser.parse_args(map(str, arguments)))


def test_each_listed_file_prints_as_it_is_in_the_checkout(capfd):
    files()
    names = capfd.readouterr().out.splitlines()
    assert {UNIT, "configs/agent.yaml", "configs/grafana/dashboards/kpcamon.json"} <= set(names)
    for name in names:
        files(name)
        assert capfd.readouterr().out == (ROOT / name).read_text()


def test_the_end_of_a_path_is_enough(capfd):
    files("gateways.yml")
    assert capfd.readouterr().out == (ROOT / "configs/prometheus/gateways.yml").read_text()


@pytest.mark.parametrize(("name", "says"), [("kpcamon.yml", "could be"), ("../README.md", "no shipped file")])
def test_other_names_are_refused(name, says):
    with pytest.raises(InputError, match=says):
        files(name)


def test_writing_to_a_folder_can_be_repeated_and_never_undoes_an_edit(tmp_path):
    assert files("-o", tmp_path) == files("-o", tmp_path) == 0
    assert (tmp_path / UNIT).read_bytes() == (ROOT / UNIT).read_bytes()
    (tmp_path / UNIT).write_text("mine")
    with pytest.raises(InputError, match="differs from the shipped file"):
        files("-o", tmp_path)
    assert (tmp_path / UNIT).read_text() == "mine"
