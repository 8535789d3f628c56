"""A router for one asset, with its samples spelled out by column name."""

import json
import math

from kpcamon_agent.config.schema import AssetConfig, Config, Limits
from kpcamon_agent.core.sensors import Sensor
from kpcamon_agent.payloads.router import REASONS, Router

T = 1_767_225_600  # 2026-01-01T00:00:00Z
NOW = T + 10.0


class Wiretap:
    def __init__(self, sensors, /, *more_assets, limits=None, **asset):
        self.sensors = sensors and [Sensor(s) if isinstance(s, str) else s for s in sensors]
        self.config = Config(
            limits=limits or Limits(),
            assets=[AssetConfig(**{"name": "m", "topic": "t"} | asset), *more_assets],
        )
        self.drops = []
        self.router = self.new_router()

    def new_router(self):
        return Router(
            self.config, [self.sensors] * len(self.config.assets), lambda *why: self.drops.append(why)
        )

    def samples(self, payload, topic="t", retained=False, now=NOW):
        """[(asset, time, {column: value})], less the columns of which nothing was said."""
        if not isinstance(payload, bytes):
            payload = (payload if isinstance(payload, str) else json.dumps(payload)).encode()
        self.drops.clear()
        samples = self.router.route(topic, payload, retained, now)
        assert topic.startswith("spBv1.0/") or (len(self.drops) <= 1 and (samples or self.drops))
        return self.spelled(samples)

    def spelled(self, samples):
        assert all(reason in REASONS and reason != "internal_error" for reason, _ in self.drops), self.drops
        names = [column for sensor in self.sensors for column in sensor.columns]
        spelled = []
        for _, asset, time, columns, values in samples:
            pairs = zip(columns or range(len(names)), values, strict=True)
            spelled.append((asset, time, {names[at]: value for at, value in pairs if not math.isnan(value)}))
        return spelled

    def send(self, *args, **options):
        """[(time, {column: value})], or why the message gave nothing, or None if it waits."""
        return [sample[1:] for sample in self.samples(*args, **options)] or (self.drops or [[None]])[-1][0]
