"""The gateway's own history: what is kept of an asset's steps, and in how many bytes."""

import errno
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from kpcamon_agent.formats.history import ALARM, READINGS, TIME, decode_block
from kpcamon_agent.service.history import archive as archiving
from kpcamon_agent.service.history.archive import Archive, block_files, history_folder
from kpcamon_agent.service.history.writer import DAY, HistoryWriter
from kpcamon_agent.service.store import Store

LIMIT = 1 << 20


class Gateway:
    def __init__(self, folder, model, max_bytes=LIMIT, names=("pump",)):
        self.folder, self.model, self.store = folder, model.core, Store()
        self.store.open(folder)
        self.archive = Archive(self.store)
        self.archive.configure(max_bytes, names)
        self.writers = {name: HistoryWriter(name, self.model, self.archive) for name in names}

    def steps(self, count, period=600.0, start=1.7e9, seed=0):
        behaviour, rng = self.model.detector.behaviour, np.random.default_rng(seed)
        readings = behaviour.mean + behaviour.scale * rng.standard_normal((count, len(behaviour.mean)))
        return np.column_stack([start + period * np.arange(count), np.zeros((count, 2)), readings])

    def feed(self, rows, at_once=50):
        for start in range(0, len(rows), at_once):
            for writer in self.writers.values():
                writer.add(rows[start : start + at_once])
        for writer in self.writers.values():
            writer.flush()

    def kept(self, name="pump"):
        files = block_files(history_folder(self.folder, name))
        return np.concatenate([decode_block(path.read_bytes()).rows for path in files])

    @property
    def bytes(self):
        return sum(path.stat().st_size for path in self.folder.rglob("*.steps"))


@pytest.mark.parametrize("at_once", [1, 7, 3000])
def test_steps_are_kept_exactly_across_a_restart(tmp_path, model, at_once):
    rows = Gateway(tmp_path, model).steps(3000)
    rows[5, READINGS] = np.nan
    for part in rows[:1234], rows[1234:]:
        gateway = Gateway(tmp_path, model)
        gateway.feed(part, at_once)
    np.testing.assert_array_equal(gateway.kept(), rows)


@pytest.mark.parametrize("seed", range(3))
def test_two_years_fit_with_every_season_the_newest_steps_and_what_was_rare(tmp_path, model, seed):
    gateway = Gateway(tmp_path, model)
    rows = gateway.steps(2 * 52_560, seed=seed)
    rare, alarm = (slice(at, at + 40) for at in np.random.default_rng(seed).integers(2000, 50_000, 2))
    rows[rare, READINGS] += 4 * gateway.model.detector.behaviour.scale[0]
    rows[alarm, ALARM] = 1
    gateway.feed(rows)
    times = gateway.kept()[:, TIME]
    assert 0.7 * LIMIT < gateway.bytes <= LIMIT
    assert np.diff(times).max() < 60 * DAY
    for wanted in rows[:100], rows[-1500:], rows[rare], rows[alarm]:
        assert np.isin(wanted[:, TIME], times).mean() >= 0.5


def test_assets_share_the_limit_and_one_that_left_gives_way(tmp_path, model):
    alone = Gateway(tmp_path, model, names=["old"])
    alone.feed(alone.steps(20_000))
    gateway = Gateway(tmp_path, model, names=["a", "b/../c"])
    gateway.feed(gateway.steps(20_000))
    sizes = [len(gateway.kept(name)) for name in ("old", "a", "b/../c")]
    assert gateway.bytes <= LIMIT
    assert min(sizes) > max(sizes) / 2


def test_a_fast_asset_writes_about_its_share_a_day_and_still_keeps_what_is_new(tmp_path, model, monkeypatch):
    gateway, written = Gateway(tmp_path, model), []
    rows = gateway.steps(172_800, period=0.5)
    rows[150_000:150_200, READINGS] += 4 * gateway.model.detector.behaviour.scale[0]
    count = gateway.archive._count
    monkeypatch.setattr(gateway.archive, "_count", lambda key, size: (written.append(size), count(key, size)))
    gateway.feed(rows)
    assert rows.nbytes > 10 * LIMIT
    assert sum(size for size in written if size > 0) < 2 * LIMIT
    assert np.isin(rows[150_000:150_200, TIME], gateway.kept()[:, TIME]).mean() > 0.5


def test_it_can_be_switched_off_and_then_deletes_nothing(tmp_path, model):
    gateway = Gateway(tmp_path, model)
    gateway.feed(rows := gateway.steps(100))
    Gateway(tmp_path, model, max_bytes=0).feed(gateway.steps(500, start=2e9))
    np.testing.assert_array_equal(gateway.kept(), rows)


def test_a_full_disk_is_counted_and_history_goes_on_after_it(tmp_path, model, monkeypatch):
    gateway = Gateway(tmp_path, model)
    rows = gateway.steps(3000)
    gateway.feed(rows[:100])

    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", full)
        gateway.feed(rows[100:1000])
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=archiving.KEPT_FREE - 1))
        gateway.feed(rows[1000:2000])
    gateway.feed(rows[2000:])
    assert gateway.store.errors["write"]
    np.testing.assert_array_equal(gateway.kept(), np.concatenate([rows[:100], rows[2000:]]))


def test_a_folder_that_is_deleted_by_hand_is_begun_again(tmp_path, model):
    gateway = Gateway(tmp_path, model)
    rows = gateway.steps(18_000)
    gateway.feed(rows[:10_000])
    shutil.rmtree(tmp_path / "history")
    gateway.feed(rows[10_000:])
    np.testing.assert_array_equal(gateway.kept(), rows[10_000:])


def test_a_block_of_format_1_opens_and_a_torn_one_loses_only_its_end():
    content = Path(__file__).with_name("history-format-1.steps").read_bytes()
    block = decode_block(content)
    assert (block.layout.asset, block.columns) == ("pump", ["flow", "gear is low", "gear is an unseen state"])
    assert block.rows.tolist() == [[1e9, 0.5, 0, 7.25, 1, 0], [1e9 + 60, 2.5, 1, 9.5, 0, 1]]
    assert decode_block(content[:-3]).rows.tolist() == block.rows[:1].tolist()
    with pytest.raises(ValueError, match="newer format"):
        decode_block(content.replace(b"history 1", b"history 2"))
