import json
from pathlib import Path

import numpy as np
import onnx
import polars as pl
import pytest
from numpy.testing import assert_allclose

import kpcamon
from kpcamon.evaluation.replay import open_for
from kpcamon.history.layout import Layout
from kpcamon.training.export import serialise
from kpcamon_agent.core.monitor import Monitor
from kpcamon_agent.errors import InputError
from kpcamon_agent.formats import model as modelfile
from kpcamon_agent.formats.model import load_model, parse_model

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
    assert [output.name for output in file.graph.output] == ["scores", "t2", "spe"]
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
    file.metadata_props[0].value = "2"


def external(file):
    tensor(file, "projection.anchors").data_location = onnx.TensorProto.EXTERNAL


def not_finite(file):
    noise = tensor(file, "drift.noise")
    noise.raw_data = np.full(noise.dims, np.nan).tobytes()


def misshapen(file):
    dims = tensor(file, "projection.coefficients").dims
    dims[:] = dims[::-1]


def one_sensor_short(file):
    fields = json.loads(file.metadata_props[1].value)
    file.metadata_props[1].value = json.dumps(fields | {"sensors": fields["sensors"][1:]})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (newer, "has model format 2, newer than format 1 that this kpcamon reads: upgrade"),
        (external, "projection.anchors is external"),
        (not_finite, "drift.noise is not finite"),
        (misshapen, "coefficients has shape"),
        (one_sensor_short, "reference mean has shape"),
    ],
)
def test_a_whole_but_unsound_file_is_refused(model, change, message):
    with pytest.raises(InputError, match=message):
        parse_model(resigned(model.content, change), "m.onnx")


def test_a_model_stored_in_format_1_opens_and_scores_as_it_did():
    """It has every part: states, a waveform, an off condition, a window, a predictor and fault modes."""
    model = kpcamon.load(STORED / "model.onnx")
    found, stored = (
        kpcamon.replay(model, STORED / "history.parquet"),
        pl.read_parquet(STORED / "scores.parquet"),
    )
    assert "Fault modes" in str(model)
    for name in stored.columns:
        if stored[name].dtype.is_float():
            assert_allclose(found[name], stored[name], rtol=1e-7, atol=1e-9, err_msg=name)
        else:
            assert found[name].equals(stored[name]), name


def test_a_stream_saved_in_state_format_1_carries_on_as_it_did():
    core, stored = load_model(STORED / "model.onnx"), pl.read_parquet(STORED / "scores.parquet")[65:]
    (steps,) = open_for(core, [STORED / "history.parquet"], Layout()).chunks()
    monitor = Monitor(core)
    slot = monitor.open()
    monitor.restore(slot, {"format-1": np.load(STORED / "state-after-65-steps.npy")})
    scores = monitor.advance(np.array([slot]), steps.times[65:, None], steps.values[65:, None])
    assert_allclose(scores.statistics[:, 0], stored.select("t2", "spe", "drift"), rtol=1e-7)
    assert_allclose(scores.prediction[:, 0, 0], stored["prediction"], rtol=1e-7)
    assert scores.alarm[:, 0].tolist() == stored["alarm"].to_list()
