import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

import kpcamon
from kpcamon.evaluation.replay import open_for
from kpcamon.history.layout import Layout
from kpcamon_agent.core.monitor import Monitor
from kpcamon_agent.errors import InputError
from kpcamon_agent.formats import model as modelfile
from kpcamon_agent.formats.model import load_model, parse_model
from kpcamon_agent.formats.model_schema import SCHEMA
from kpcamon_agent.formats.model_writer import serialise
from kpcamon_agent.formats.state import memory_of

STORED = Path(__file__).with_name("model-format-1")


def resigned(content, change):
    """A file that was changed on purpose, with a hash to match."""
    file = onnx.load_from_string(content)
    change(file)
    file.metadata_props[-1].value = modelfile.UNSIGNED
    file.metadata_props[-1].value = modelfile.content_hash(file.SerializeToString())
    return file.SerializeToString()


def tensor(file, name):
    return next(each for each in file.graph.initializer if each.name == name)


def test_it_is_plain_onnx_and_round_trips(model):
    file = onnx.load_from_string(model.content)
    onnx.checker.check_model(file, full_check=True)
    assert (file.ir_version, file.opset_import[0].version) == (8, 17)
    assert [output.name for output in file.graph.output] == ["scores", "t2", "spe", "expected"]
    assert serialise(model.core) == model.content


def test_every_flipped_bit_and_every_cut_is_refused(model):
    rng, size = np.random.default_rng(0), len(model.content)
    places = [*rng.integers(size, size=200), *range(40), *range(size - 120, size)]
    for place in places:
        flipped = bytearray(model.content)
        flipped[place] ^= 1 << int(rng.integers(8))
        for content in bytes(flipped), model.content[:place]:
            with pytest.raises(InputError, match=r"^m\.onnx (is damaged|is truncated|has model format)"):
                parse_model(content, "m.onnx")


def newer(file):
    file.metadata_props[0].value = "4"


def external(file):
    tensor(file, "detector.behaviour.slopes").data_location = onnx.TensorProto.EXTERNAL


def not_finite(file):
    noise = tensor(file, "detector.behaviour.scale")
    noise.raw_data = np.full(noise.dims, np.nan).tobytes()


def misshapen(file):
    dims = tensor(file, "detector.kernel.projection.anchors").dims
    dims[:] = dims[::-1]


def one_sensor_short(file):
    fields = json.loads(file.metadata_props[1].value)
    file.metadata_props[1].value = json.dumps(fields | {"sensors": fields["sensors"][1:]})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (newer, "has model format 4, newer than format 3 that this kpcamon reads: upgrade"),
        (external, "detector.behaviour.slopes is external"),
        (not_finite, "detector.behaviour.scale is not finite"),
        (misshapen, "has shape"),
        (one_sensor_short, "has shape"),
    ],
)
def test_a_whole_but_unsound_file_is_refused(model, change, message):
    with pytest.raises(InputError, match=message):
        parse_model(resigned(model.content, change), "m.onnx")


def test_a_model_stored_in_format_1_opens_whole_and_finds_what_it_did():
    """It has every part: states, a waveform, an off condition, a window, a predictor and fault modes."""
    model, stored = kpcamon.load(STORED / "model.onnx"), pl.read_parquet(STORED / "scores.parquet")
    found = kpcamon.replay(model, STORED / "history.parquet")
    assert (model.id, model.sensors) == ("b776fa4478f94099", ["speed", "flow", "power", "gear", "burst"])
    assert (model.facts()["off"], model.core.mode_names) == ("speed < 100", ("normal", "leak", "unknown"))
    assert "upgraded from format 1" in str(model)
    scored = stored["state"] == "scoring"
    whole = scored & (stored["sensors_lost"] == 0)
    assert_allclose(found["prediction"].filter(whole), stored["prediction"].filter(whole), rtol=1e-7)
    for name in "alarm", "mode":
        assert (found[name] == stored[name]).filter(scored).mean() > 0.9
    both = (found["alarm"] & stored["alarm"]) == 1
    assert found["top_sensor"].filter(both).mode().equals(stored["top_sensor"].filter(both).mode())


def test_a_model_stored_in_format_2_opens_whole_and_expects_and_finds_what_it_did():
    """It has states, an input, an angle, an off condition, starts, a new baseline, a predictor and modes."""
    folder = STORED.with_name("model-format-2")
    model, stored = kpcamon.load(folder / "model.onnx"), pl.read_parquet(folder / "scores.parquet")
    assert "Moved in all since training: vibration" in str(model)
    assert set(model.facts()["roles"].values()) == {"sensor", "input", "setting"}
    found = kpcamon.replay(model, folder / "history.parquet")
    same = "time", "state", "prediction", "prediction_low", "prediction_high"
    assert_frame_equal(found.select(same), stored.select(same), rel_tol=1e-7, abs_tol=1e-9)
    for name in "alarm", "mode":
        assert found[name].eq_missing(stored[name]).mean() > 0.95
    assert found.filter(alarm=1)["top_sensor"].mode().equals(stored.filter(alarm=1)["top_sensor"].mode())


def test_a_model_stored_in_format_3_opens_and_scores_as_it_did():
    """It has what the one of format 2 has, and a shift and a fixed limit."""
    folder = STORED.with_name("model-format-3")
    model, stored = kpcamon.load(folder / "model.onnx"), pl.read_parquet(folder / "scores.parquet")
    found = kpcamon.replay(model, folder.with_name("model-format-2") / "history.parquet", expected=True)
    assert_frame_equal(found.select(stored.columns), stored, rel_tol=1e-7, abs_tol=1e-9)


@pytest.mark.parametrize("version", [1, 2])
def test_an_upgraded_model_can_be_saved_and_run_elsewhere(version):
    folder = STORED.with_name(f"model-format-{version}")
    old = kpcamon.load(folder / "model.onnx")
    new = kpcamon.TrainedModel(serialise(old.core))
    assert_frame_equal(*(kpcamon.replay(each, folder / "history.parquet") for each in (old, new)))
    onnxruntime.InferenceSession(new.content)


def test_the_schema_names_every_field_of_every_part():
    """A field that it left out would be lost when a model is saved."""

    def check(part, schema):
        if isinstance(part, tuple):
            for each in part:
                check(each, schema)
        elif part is not None and isinstance(schema, dict):
            assert {name.removesuffix("_json") for name in part.__struct_fields__} - {"id"} == set(schema)
            for name, inner in schema.items():
                check(getattr(part, name), inner)

    for version in 1, 2, 3:
        check(load_model(STORED.with_name(f"model-format-{version}") / "model.onnx"), SCHEMA)


def test_a_runtime_loads_it_with_no_warning(model, capfd):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 2
    onnxruntime.InferenceSession(model.content, options)
    assert capfd.readouterr().err == ""


def test_a_stream_saved_in_state_format_1_carries_on_predicting():
    core, stored = load_model(STORED / "model.onnx"), pl.read_parquet(STORED / "scores.parquet")[65:]
    (steps,) = open_for(core, [STORED / "history.parquet"], Layout()).chunks()
    monitor = Monitor(core)
    slot = monitor.open()
    saved = SimpleNamespace(
        monitor={"format-1": np.load(STORED / "state-after-65-steps.npy").tobytes()}, earlier_baselines={}
    )
    monitor.restore(slot, memory_of(saved, monitor.save(slot)))
    assert monitor.last_time(slot) == steps.times[64]
    scores = monitor.advance(np.array([slot]), steps.times[65:, None], steps.values[65:, None])
    assert_allclose(scores.prediction[:, 0, 0], stored["prediction"], rtol=1e-7)
