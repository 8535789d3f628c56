from pathlib import Path

import pytest
from msgspec import to_builtins

from kpcamon.fleet.manifest import load_manifest
from kpcamon.training.settings import Settings
from kpcamon_agent.errors import InputError


def load(folder, text):
    (folder / "fleet.yaml").write_text(text)
    return load_manifest(folder / "fleet.yaml")


def settings(folder, shared, own):
    return load(folder, f"settings: {{{shared}}}\nassets:\n- {{name: a, files: a.csv, {own}}}")[0].settings


def test_the_shipped_example_means_what_its_comments_say():
    one, two, mill, chiller = load_manifest(Path(__file__).parents[2] / "configs/fleet.yaml")
    assert one.patterns == ["history/pump-1/*.csv"]
    assert two.settings.exclude == ["2026-08-03..2026-08-16", "2026-03-02..2026-03-09"]
    assert (mill.settings.period, mill.settings.false_alarm_budget) == (60, 0.0002)
    assert (mill.settings.timezone, chiller.settings.timezone) == ("Europe/Berlin", "UTC")


@pytest.mark.parametrize(
    ("shared", "own", "expected"),
    [
        ("seed: 3", "period: 5 min", {"seed": 3, "period": 300}),
        ("seed: 3, clean: no", "seed: 0, clean: yes", {}),
        ("off_when: rpm < 5, ignore: x", "off_when: null, ignore: []", {}),
        ("ignore: x, tag: x", "ignore: y, tag: y", {"ignore": ["x", "y"], "tag": ["y"]}),
        ("hold: {x: 1s, y: 2s}", "hold: {y: 3s}", {"hold": {"x": 1, "y": 3}}),
        ("width: 2", "width: null, sigma: 4", {"sigma": 4}),
        ("seed: 3", "<<: {seed: 4}", {"seed": 4}),
    ],
)
def test_an_asset_overrides_only_what_it_writes(tmp_path, shared, own, expected):
    assert to_builtins(settings(tmp_path, shared, own)) == to_builtins(Settings(**expected))


def test_a_nested_setting_merges_key_by_key(tmp_path):
    rule = settings(tmp_path, "alarm: {raise_after: 7, clear_after: 9}", "alarm: {clear_after: 2}").alarm
    assert (rule.raise_after, rule.clear_after) == (7, 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "'assets' is missing"),
        ("assets: []", "there are no assets"),
        ("assets:\n- name: a", "asset 'a' has no history"),
        ("assets:\n- {name: a, files: x, perod: 1}", "line 2: .*did you mean 'period'"),
        ("assets:\n- {name: a, files: x, off_when: x}", "line 2: .*not a condition"),
        ("assets:\n- {name: a, files: x}\n- {name: A, files: y}", "share its model file with 'a'"),
        ("files: all.csv\nassets:\n- name: a", "every asset one history"),
        (
            "settings: {width: 2}\nassets:\n- {name: a, files: x, sigma: 1}",
            "asset 'a' clashes with the shared",
        ),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    with pytest.raises(InputError, match=f"fleet.yaml.*{message}"):
        load(tmp_path, text)


@pytest.mark.parametrize("name", ["../a", "a/b", "a\\b", ".a", "a.", "-a", "a:b", "a*", "AUX", "", "é" * 65])
def test_a_name_must_be_safe_as_a_file_name(tmp_path, name):
    with pytest.raises(InputError, match=r"line 2: .*cannot name a model file"):
        load(tmp_path, f"assets:\n- {{name: '{name}', files: x}}")


@pytest.mark.parametrize(
    "name", ["007", "Pumpe Süd 1", "P-101.A", "泵1", "पंप", "Fan (north)", "conveyor", "NO"]
)
def test_ordinary_names_are_kept(tmp_path, name):
    assert load(tmp_path, f"assets:\n- {{name: {name}, files: x}}")[0].name == name


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ("h/*.csv", ["h/1.csv", "h/2.csv", "h/x [1].csv"]),
        ("[h/2.csv, h/?.csv]", ["h/2.csv", "h/1.csv"]),
        ("h/**/3.csv", ["h/deep/3.csv"]),
        ("h/x [1].csv", ["h/x [1].csv"]),
        ("h\\deep\\*", ["h/deep/3.csv"]),
    ],
)
def test_patterns_are_relative_to_the_manifest(tmp_path, files, expected):
    folder = tmp_path / "site [a]"
    (folder / "h/deep").mkdir(parents=True)
    for name in "2.csv", "1.csv", "x [1].csv", "~$1.csv", "._1.csv", "deep/3.csv":
        (folder / "h" / name).touch()
    (asset,) = load(folder, f"assets:\n- name: a\n  files: {files}")
    assert asset.files() == [folder / name for name in expected]


def test_every_pattern_must_match(tmp_path):
    (tmp_path / "a.csv").touch()
    (asset,) = load(tmp_path, "assets:\n- {name: a, files: [a.csv, 'b*.csv']}")
    with pytest.raises(InputError, match=r"no file matches .*b\*\.csv"):
        asset.files()
