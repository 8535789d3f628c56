"""The fleet in this process, with no broker and a clock that the test moves."""

import time

from kpcamon_agent.mqtt.backlog import Batch
from kpcamon_agent.service import metrics
from kpcamon_agent.service.drops import Drops
from kpcamon_agent.service.fleet import Fleet
from kpcamon_agent.service.setup import load
from tests.support.agent import Agent, Page


class Rig:
    def __init__(self, folder, assets):
        self.now, self.drops = 0.0, Drops()
        config = Agent(folder, "mqtt://127.0.0.1", assets, state_dir="state").config
        self.fleet = Fleet(load(config, self.drops), self.drops, self.now, time.time())

    def send(self, messages, then=0.0):
        messages = [(topic, payload.encode(), False) for topic, payload in messages]
        self.fleet.take(Batch(messages, 0, self.now, time.time()))
        self.fleet.settle(self.now, time.time())
        self.now += then
        self.fleet.settle(self.now, time.time())

    def stop(self):
        self.fleet.stop(self.now, time.time())

    def page(self):
        reports = [asset.report for asset in self.fleet.assets.values()]
        return Page(metrics.page(reports, {"messages_dropped_total": self.drops.counts}).decode())
