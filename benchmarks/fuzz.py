"""Fuzz every decoder: `pip install atheris`, then `python -m benchmarks.fuzz [SECONDS]`."""

import gc
import math
import sys
import tempfile
from collections import Counter
from pathlib import Path
from types import FunctionType

from benchmarks.publishers import PUBLISHERS
from kpcamon_agent.config.schema import AssetConfig, Config, SensorSource
from kpcamon_agent.core.diagnosis.waveform import Waveform
from kpcamon_agent.core.sensors import BAD, Sensor
from kpcamon_agent.formats.recordings import csv_rows
from kpcamon_agent.payloads.router import REASONS, Router, Sample

NOW = 1_767_225_600.0
VALUES = {"s0": 1.5, "oil temp, [°C]": -2.25, "a.b/c": 3e5, "s3": 4.0, "s4": 0.5, "s5": 6.0, "s6": 7.0}


class FuzzedPlant:
    """An asset for every format, read as the service and as `record` read it, with what must always hold."""

    def __init__(self) -> None:
        sensors = [Sensor(tag, unit="kW", missing=(-9999.0,)) for tag in list(VALUES)[:-2]]
        sensors += [Sensor("s5", states=("6", "idle")), Sensor("s6", waveform=Waveform())]
        self._width = sum(len(sensor.columns) for sensor in sensors)
        mapped = {"s3": SensorSource(scale=-1e3, offset=1, map={"on": "2"})}
        assets = [AssetConfig(name=name, sensors=mapped, **p.settings) for name, p in PUBLISHERS.items()]
        assets.append(AssetConfig(name="healthy", topic="healthy"))
        assets.append(
            AssetConfig(topic="plant/telegraf", format="telegraf", asset_from="unit", name_prefix="fan ")
        )
        self._drops: list[tuple[str, str]] = []
        self._service, self._recorder = (
            Router(Config(assets=assets), [model] * len(assets), lambda *why: self._drops.append(why))
            for model in (sensors, None)
        )
        self.reasons: Counter[str] = Counter()
        self.used = 0

    def check(self, topic: str, payload: bytes, retained: bool) -> list[Sample]:
        for machine, time, values in self._recorder.read(topic, payload, retained, NOW):
            assert machine.name.encode() and csv_rows(time or NOW, values, {}).count(b"\n") <= len(values)
        self._drops.clear()
        samples = self._service.route(topic, payload, retained, NOW)
        if topic.startswith("spBv1.0/"):  # a message may wait for its turn, and so end another's wait
            samples = samples or self._service.overdue(NOW + 60)
            assert samples or self._drops, payload
        else:
            assert len(self._drops) <= 1 and (samples or self._drops), payload
        for reason, detail in self._drops:
            assert reason in REASONS and reason != "internal_error", (detail, payload)
            assert detail.isprintable() and len(detail) < 500, payload
            self.reasons[reason] += 1
        for _, asset, time, columns, numbers in samples:
            assert "\n" not in asset and (time is None or 0 <= time < 1e12), payload
            assert len(numbers) == len(set(columns or range(self._width))), payload
            assert all(x == BAD or math.isnan(x) or math.isfinite(x) for x in numbers), payload
        times = [sample[2] for sample in samples if sample[2] is not None]
        assert times == sorted(times), payload
        self.used += bool(samples)
        return samples


def main(seconds: int) -> None:
    import atheris

    seeds = [m for p in PUBLISHERS.values() for count in (0, 1) for m in p.send(count, NOW + count, VALUES)]
    seeds += [(f"spBv1.0/plant/{end}", seeds[-1][1]) for end in ("NDEATH/edge", "DDEATH/edge/pump")]
    topics, plant = sorted({topic for topic, _ in seeds}), FuzzedPlant()
    for function in gc.get_objects():
        if isinstance(function, FunctionType) and "kpcamon_agent" in function.__code__.co_filename:
            atheris.instrument_func(function)

    def one(data: bytes) -> None:
        if data:
            plant.check(topics[(data[0] & 127) % len(topics)], data[1:], retained=data[0] > 127)

    # libFuzzer ends the process itself, so its corpus and any failing input stay in this folder.
    corpus = Path(tempfile.mkdtemp(prefix="kpcamon-fuzz-"))
    for at, (topic, payload) in enumerate(seeds):
        (corpus / str(at)).write_bytes(bytes([topics.index(topic)]) + payload)
    options = [f"-max_total_time={seconds}", "-timeout=5", f"-artifact_prefix={corpus}/"]
    atheris.Setup([sys.argv[0], *options, str(corpus)], one)
    atheris.Fuzz()


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 120)
