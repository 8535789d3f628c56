import numpy as np
import polars as pl

import kpcamon
from kpcamon.commands.cli import main


def test_the_table_says_which_fixed_limit_is_broken(tmp_path):
    rng = np.random.default_rng(0)
    load = rng.uniform(1, 2, 400)
    rows = pl.DataFrame({name: load * rng.normal(1, 0.01, 400) for name in ("flow", "amps", "vib")})
    plain = kpcamon.train(rows)
    assert "broken_limit" not in kpcamon.replay(plain, rows)

    kpcamon.train(previous=plain, limits=["flow > 0", "vib < 4.5"]).save(model := tmp_path / "m.onnx")
    rows.with_columns(pl.col("vib") + 9 * (np.arange(400) >= 300)).write_csv(history := tmp_path / "h.csv")
    assert main(["replay", str(model), str(history), "-o", str(tmp_path / "scores.csv")]) == 0
    scores = pl.read_csv(tmp_path / "scores.csv", infer_schema_length=None)
    assert scores["broken_limit"][:300].is_null().all()
    assert scores["broken_limit"][320:].to_list() == ["vib < 4.5"] * 80
    assert scores["spe_limit"].to_list() == kpcamon.replay(model, history)["spe_limit"].to_list()
