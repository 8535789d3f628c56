"""`kpcamon fleet FILE --tags`, from the export to the files that it writes."""

import json
from datetime import timedelta

import polars as pl
import pytest
import yaml

import kpcamon
from kpcamon.commands.cli import main
from kpcamon.demo.life import simulate_life
from kpcamon.fleet.processes import Processes
from kpcamon.fleet.worker import answer_to
from kpcamon_agent.cli import main as agent_main
from kpcamon_agent.config.schema import load_config
from kpcamon_agent.payloads.router import Router
from tests.fleet.plant import results
from tests.support import site
from tests.support.agent import Agent
from tests.support.broker import Broker

FAN = "rpm", "amps", "vib"
PUMP = site.pump(1, 0, 1).columns[1:]


def north(days, seed=0):
    pumps = {f"P{number}": site.pump(days, seed, number) for number in (1, 2)}
    times = pumps["P1"]["time"]
    ambient = simulate_life(days, seed=seed).history["ambient_c"]
    export = site.export({**pumps, "Fan": site.other_machine(times, seed, FAN)})
    return export.with_columns(ambient.alias(site.AMBIENT), stray=pl.int_range(pl.len()) % 7)


class Run:
    def __init__(self, folder, capsys):
        self.file, self.models, self._capsys = folder / "site.csv", folder / "models", capsys
        self.manifest, self.agent = self.models / "fleet.yaml", self.models / "agent.yaml"

    def __call__(self, export, *options, tags=site.TAGS):
        if export is not None:
            export.write_csv(self.file)
        return self._main(self.file, "--tags", tags, *options)

    def again(self, *options):
        return self._main(self.manifest, *options)

    def _main(self, *arguments):
        status = main(["fleet", *map(str, arguments), "-o", str(self.models), "--jobs", "1"])
        self.out, self.err = self._capsys.readouterr()
        return status, results(self.out)

    def model(self, name):
        return kpcamon.load(self.models / f"{name}.onnx")

    def row(self, name):
        return next(line for line in self.out.splitlines() if line.startswith(f"{name} "))

    def edit(self, old, new):
        assert old in self.manifest.read_text()
        self.manifest.write_text(self.manifest.read_text().replace(old, new))

    def heard(self, topic, payload):
        """By asset, the readings that the agent takes from a message."""
        assert agent_main(["check", "--config", str(self.agent)]) == 0
        config = load_config(self.agent)
        router = Router(config, [kpcamon.load(each.model).core.sensors for each in config.assets], print)
        readings = router.read(topic, json.dumps(payload).encode(), False, 0.0)
        return {reading.machine.name: reading.values for reading in readings}


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    """It trains in this process, which saves the tests the start of another."""
    monkeypatch.setattr(Processes, "train", lambda _, job: answer_to(job))
    return Run(tmp_path, capsys)


def everyone(result):
    return dict.fromkeys(["P1", "P2", "Fan"], result)


def test_from_an_export_to_a_live_alarm_on_the_right_machine(tmp_path, capsys):
    run, export = Run(tmp_path, capsys), north(31)
    history, live = export[:-100], export[-100:]
    shaking = pl.col("North.P2.vibration_mm_s") + 2 * (pl.int_range(pl.len()) >= 40)
    live.with_columns(shaking).write_csv(tmp_path / "live.csv")
    with Broker(tmp_path) as broker:
        options = "--url", broker.url, "--topic", "north/tags"
        assert run(history, *options, "--shared", site.AMBIENT) == (0, everyone("trained"))
        # The test's agent differs from the written one only in its metrics port, which must be a free one.
        written = yaml.safe_load(run.agent.read_text())
        with Agent(run.models, written["mqtt"]["url"], written["assets"]) as agent:
            assert main(["publish", str(tmp_path / "live.csv"), *options, "--speed", "0"]) == 0
            page = agent.after(len(live))
            page = agent.until(lambda page: page.by("alarm", "asset"))
    assert page.by("alarm", "asset") == {"P2": 1}
    assert page.by("state", "asset", state="scoring") == dict.fromkeys(["P1", "P2", "Fan"], 1)
    blame = page.by("contribution_ratio", "sensor", asset="P2")
    assert max(blame, key=blame.get) == "vibration_mm_s"


@pytest.mark.parametrize("shape", [lambda wide: wide, site.long])
def test_each_machine_gets_the_model_that_its_own_file_would_give(run, shape):
    export = north(8)
    assert run(shape(export)) == (0, everyone("trained"))
    own = site.pump(8, 0, 2)
    expected = kpcamon.replay(kpcamon.train(own), own)["severity"].to_list()
    assert run.model("P2").sensors == PUMP
    for history in own, run.file:
        assert kpcamon.replay(run.model("P2"), history)["severity"].to_list() == pytest.approx(
            expected, rel=1e-3
        )
    alarms = f"{run.model('Fan').summary.alarms_a_month:,.1f}"
    assert run.row("Fan").split()[3:7] == ["3", "8", "days", alarms]
    assert "Sisters, with the same 7 sensors: P1, P2\n" in run.out
    assert f"are not used: {site.AMBIENT}, stray\n" in run.out
    assert f"--shared {site.AMBIENT}," in run.out
    assert "Done 0 of 3" in run.err


def test_the_manifest_repeats_the_run_and_can_be_edited(run, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "log.csv").write_text("time,kind,asset\n2024-01-02,ignore,P2\n")
    options = "--events", "log.csv", "--settle", "1h", "--shared", "*ambient*", "--limit", "vib < 900"
    assert run(north(8), *options, "--topic", "a/{sensor}") == (0, everyone("trained"))
    assert [run.model(name).summary.excluded for name in ("P1", "P2")] == [0, 144]
    agent = run.agent.read_text()
    monkeypatch.chdir(run.models)
    assert run.again() == (0, everyone("unchanged"))
    assert run.agent.read_text() == agent

    run.edit("- name: P1\n", "- name: P1\n  ignore: suction_bar\n")
    run.edit("- name: P2\n", "")
    run.edit("- name: Fan\n", "- name: cooler\n  tagged: Fan\n")
    assert run.again() == (0, {"P1": "trained", "cooler": "trained"})
    assert "not in the manifest: P2\n" in run.out
    assert "suction_bar" not in run.model("P1").sensors
    assert run.heard("a/North.Fan.vib", 2.5) == {"cooler": {"vib": 2.5}}
    assert run.heard("a/North.P2.flow_m3h", 1) == {}


def test_edits_are_never_overwritten(run):
    run(north(3), "--only", "*.Fan.*")
    assert run(None, "--only", "*.Fan.*", "--topic", "b") == (0, {"Fan": "unchanged"})
    assert load_config(run.agent).assets[0].topic == "b"
    edited = run.agent.read_text() + "state_dir: here\n"
    run.agent.write_text(edited)
    assert run(None)[0] == 0
    assert run.agent.read_text() == edited
    assert len(load_config(run.models / "agent.new.yaml").assets) == 3
    run.edit("- name: P2\n", "")
    assert run(None) == (2, {})
    assert "has your edits" in run.err and "P2" not in run.manifest.read_text()


def test_a_setting_applies_to_the_machines_that_have_its_sensor(run):
    options = ["--off-when", "speed_rpm < 300 or rpm < 1", "--limit", "North.P2.vibration_mm_s < 9"]
    options += ["--input", "rpm", "--shared", site.AMBIENT, "--ignore", "suction_bar"]
    assert run(north(4), *options) == (0, everyone("trained"))
    facts = {name: run.model(name).facts() for name in ("P1", "P2", "Fan")}
    assert [each["off"] for each in facts.values()] == ["speed_rpm < 300", "speed_rpm < 300", "rpm < 1"]
    assert [len(run.model(name).core.fixed_limits) for name in facts] == [0, 1, 0]
    assert facts["Fan"]["roles"] == {"rpm": "input", "amps": "sensor", "vib": "sensor", site.AMBIENT: "input"}
    assert set(run.model("P1").sensors) == {*PUMP, site.AMBIENT} - {"suction_bar"}
    assert kpcamon.replay(run.model("Fan"), run.file)["sensors_lost"].max() == 0


@pytest.mark.parametrize(
    ("options", "own", "shared"),
    [
        ([], ("plant/tags", {"North.Fan.vib": 2}), ("plant/tags", {"North.Weather.t": 9})),
        (["--topic", "n/{asset}"], ("n/Fan", {"vib": 2}), ("n/Weather", {"t": 9})),
        (["--topic", "n/{asset}/{sensor}"], ("n/Fan/vib", 2), ("n/Weather/t", 9)),
        (["--topic", "n/{asset}/{sensor}", "--shared-topic", "w/{sensor}"], ("n/Fan/vib", 2), ("w/t", 9)),
        (
            ["--format", "kepware", "--live-tags", "Ch1.{asset}.{sensor}"],
            ("plant/tags", {"values": [{"id": "Ch1.Fan.vib", "v": 2, "q": True}]}),
            ("plant/tags", {"values": [{"id": "Ch1.Weather.t", "v": 9, "q": True}]}),
        ),
    ],
)
def test_the_agent_hears_each_tag_as_its_sensor(run, options, own, shared):
    export = north(3).select("time", pl.col("^North.Fan.*$"), pl.col(site.AMBIENT).alias("North.Weather.t"))
    assert run(export, "--shared", "North.Weather.*", *options) == (0, {"Fan": "trained"})
    assert run.heard(*own) == {"Fan": {"vib": 2}}
    assert run.heard(*shared) == {"Fan": {"North.Weather.t": 9}}


def test_a_setting_may_name_a_state_and_a_sensor_that_begins_like_another(run):
    mode = pl.when(pl.col("stray") == 0).then(pl.lit("idle")).otherwise(pl.lit("run"))
    export = (
        north(4)
        .with_columns(mode.alias("North.Fan.mode"))
        .rename({"North.P1.vibration_mm_s": "North.P1.vib DE"})
    )
    assert run(export, "--limit", "vib DE < 9", "--off-when", "mode is idle > 0.5") == (
        0,
        everyone("trained"),
    )
    assert [len(run.model(name).core.fixed_limits) for name in ("P1", "Fan")] == [1, 0]
    assert [run.model(name).facts()["off"] for name in ("P1", "Fan")] == [None, "mode is idle > 0.5"]


def test_sparkplug_devices_are_machines_and_a_shared_tag_is_their_nodes(run):
    topic = "spBv1.0/north/DDATA/edge1/{asset}"
    assert run(north(3), "--only", "*.Fan.*", "--shared", site.AMBIENT, "--topic", topic)[0] == 0
    assert agent_main(["check", "--config", str(run.agent)]) == 0
    (fan,) = load_config(run.agent).assets
    assert fan.topics == ["spBv1.0/north/DDATA/edge1/Fan", "spBv1.0/north/DDATA/edge1"]


def test_tag_text_stays_text(run):
    names = ["../up", "a/b", "a_b", "AUX", "007", "NuLL", "x: {y} #1", "*all", "Süd 泵", "é" * 70]
    times = site.pump(1, 0, 1)["time"]
    machine = site.other_machine(times, 0, ["NO", "- a: 'b'", "{sensor}"])
    columns = {f"{name}|{sensor}": machine[sensor] for name in names for sensor in machine.columns[1:]}
    status, _ = run(pl.DataFrame({"time": times, **columns}), tags="{asset}|{sensor}")
    models = list(run.models.glob("*.onnx"))
    assert status == 0 and len(models) == len(names)
    assert {path.name for path in run.models.parent.iterdir()} == {"site.csv", "models"}
    assert run.again()[0] == 0 and "10 unchanged" in run.out
    heard = run.heard("plant/tags", {tag: float(number) for number, tag in enumerate(columns)})
    assert heard["a_b"] == {"NO": 6, "- a: 'b'": 7, "{sensor}": 8}
    assert sorted(value for values in heard.values() for value in values.values()) == list(range(30))


def test_a_machine_that_cannot_be_trained_fails_alone(run):
    broken = {
        "North.Dead.a": None,
        "North.Dead.b": None,
        "North.Flat.a": 1.0,
        "North.Weather.t": pl.col("stray"),
    }
    status, found = run(north(3).with_columns(**broken))
    assert (status, found) == (1, everyone("trained") | {"Dead": "failed", "Flat": "failed"})
    assert "fault in kpcamon" not in run.out
    assert "which have no model: Dead, Flat\n" in run.out
    assert "North.Weather.t" in run.out.partition("are not used")[2]
    assert [asset.name for asset in load_config(run.agent).assets] == ["P1", "P2", "Fan"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            ["--tags", "South.{asset}.{sensor}"],
            "no tag fits 'South.{asset}.{sensor}'; its tags are 'North.P1.",
        ),
        (["--tags", "North.{asset}"], "must name the machine and the sensor"),
        (["--tags", "North.{asset}{sensor}"], "what stands between"),
        (
            ["--tags", "{asset}.*.{sensor}"],
            "'North.P1.speed_rpm' and 'North.P2.speed_rpm' would be one sensor",
        ),
        (["--shared", "North.ambiant_c"], "did you mean 'North.ambient_c'"),
        (["--ignore", "suktion_bar"], "did you mean 'suction_bar'"),
        (["--limit", "vibe < 3"], "did you mean 'vib'"),
        (["--only", "stray"], "no machine has a sensor"),
        (["--url", "mqtt://me:secret@host"], "give username and password_file"),
        (["--url", "http://host"], "url must be like"),
        (["--topic", "a/#/b"], "does not serve 'P1'"),
        (["--run", "unit"], "leave out --run"),
    ],
)
def test_mistakes_are_named_before_any_training(run, options, message):
    assert run(north(1), *options) == (2, {})
    assert message in run.err and "secret" not in run.err
    assert not list(run.models.glob("*.*ml"))


def test_a_log_that_is_about_no_machine_is_refused(run, tmp_path):
    (tmp_path / "log.csv").write_text("time,kind,asset\n2024-01-02,failure,Pump 2\n")
    assert run(north(3), "--events", tmp_path / "log.csv") == (2, {})
    assert "no row is about any of the machines (P1, P2, Fan)" in run.err


def test_an_export_is_no_manifest_and_a_manifest_takes_no_settings(run, capsys):
    run(north(3), "--only", "*.Fan.*")
    assert run.again("--period", "1h") == (2, {})
    assert "`period` is no option" in run.err
    assert main(["fleet", str(run.file), "-o", str(run.models)]) == 2
    assert "--tags" in capsys.readouterr().err


def with_newcomer(seed, newcomer):
    return site.export({**{f"P{n}": site.pump(40, seed, n) for n in (1, 2, 3)}, "New": newcomer})


@pytest.mark.parametrize(("seed", "shape"), [(1, lambda wide: wide), (2, site.long)])
def test_a_machine_with_little_history_borrows_from_its_sisters(run, seed, shape):
    life = site.pump(60, seed, 4)
    own, later = life[39 * 144 : 40 * 144], life[40 * 144 :]
    assert run(shape(with_newcomer(seed, own)))[0] == 0
    assert run.row("New").split()[4:6] == ["24", "h"]
    assert "Borrows from P1, P2, P3, with a baseline of its own" in run.row("New")
    assert "Borrows from P1" in str(run.model("New"))
    assert "Borrows" not in run.row("P1")
    assert kpcamon.replay(run.model("New"), later)["alarm"].mean() < 0.03
    shaking = later.with_columns(pl.col("vibration_mm_s") + 0.6)
    assert kpcamon.replay(run.model("New"), shaking)["alarm"].mean() > 0.8

    run.edit("- name: New\n", "- name: New\n  borrow_from: []\n")
    assert run.again("--accept", "New")[1]["New"] == "trained"
    assert "Borrows" not in run.row("New")


def test_what_is_excluded_is_neither_lent_nor_taken_as_the_baseline(run):
    life = site.pump(44, 1, 4)
    start = life["time"][0]
    shaking = pl.col("vibration_mm_s") + 2 * pl.col("time").is_between(
        start, start + timedelta(days=3), "left"
    )
    run(with_newcomer(1, life[: 5 * 144].with_columns(shaking)), "--only", "*.P1.*", "--only", "*.P2.*")
    run.edit("  only:\n  - '*.P1.*'\n  - '*.P2.*'\n", "")
    run.edit("- name: P2\n", "- {name: P2, exclude: 2024-01-20}\n- {name: New, exclude: ..2024-01-03}\n")
    assert run.again("--accept", "P2")[0] == 0
    assert run.model("New").summary.excluded == 144
    assert kpcamon.replay(run.model("New"), life[5 * 144 : 15 * 144])["alarm"].mean() < 0.03


def test_a_machine_with_the_same_sensors_and_other_ways_does_not_borrow(run):
    stranger = site.other_machine(site.pump(4, 1, 1)["time"], 1, PUMP)
    assert run(with_newcomer(1, stranger))[0] == 0
    assert "could not borrow" in run.row("New")
    assert run.model("New").summary.steps == len(stranger)


def test_a_newcomer_that_already_shakes_is_pointed_out(run):
    shaking = site.pump(3, 1, 4).with_columns(pl.col("vibration_mm_s") + 3)
    assert run(with_newcomer(1, shaking))[0] == 0
    assert "vibration_mm_s +" in run.row("New").partition("far from its sisters")[2]


def test_a_machine_with_no_history_gets_its_sisters_model(run):
    assert run(with_newcomer(1, site.pump(1, 1, 4).clear()))[0] == 0
    assert "no baseline of its own" in run.row("New")
    assert run.heard("plant/tags", {"North.New.power_kw": 7}) == {"New": {"power_kw": 7}}
