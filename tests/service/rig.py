"""The fleet in this process, with no broker and a clock that the test moves."""

import time

from kpcamon_agent.mqtt.backlog import Batch
from kpcamon_agent.service import metrics
from kpcamon_agent.service.drops import Drops
from kpcamon_agent.service.fleet import Fleet
from kpcamon_agent.service.requests import Request
from kpcamon_agent.service.setup import load
from kpcamon_agent.service.store import read_logbook
from tests.support.agent import Agent, Page


class Rig:
    """`wall` is the gateway's clock at the start."""

    def __init__(self, folder, assets, wall=None, **sections):
        self.now, self.drops, self._began = 0.0, Drops(), wall or time.time()
        self._agent = Agent(folder, "mqtt://127.0.0.1", assets, state_dir="state", **sections)
        self.config = self._agent.config
        self._setup = load(self._agent.config, self.drops)
        self.fleet = Fleet(self._setup, self.drops, self.now, self.wall)

    @property
    def wall(self):
        return self._began + self.now

    @property
    def outgoing(self):
        return self._setup.router.outgoing

    def send(self, messages, then=0.0):
        messages = [
            (topic, payload.encode() if isinstance(payload, str) else payload, False)
            for topic, payload in messages
        ]
        self.fleet.take(Batch(messages, 0, self.now, self.wall))
        self.fleet.settle(self.now, self.wall)
        self.now += then
        self.fleet.settle(self.now, self.wall)

    def wait(self, seconds):
        """Let each timer fire at its own time."""
        end = self.now + seconds
        while self.now < end:
            self.now = min(max(self.fleet.wake, self.now + 0.01), end)
            self.fleet.settle(self.now, self.wall)

    def reload(self, assets, state_dir="state"):
        self._agent.configure(assets, state_dir=state_dir)
        old, self._setup = self._setup, load(self._agent.config, self.drops, self._setup.entries)
        self._setup.router.inherit(old.router)
        self.fleet.configure(self._setup, self.now, self.wall)
        self.fleet.settle(self.now, self.wall)

    def obey(self, *request, **more):
        return self.fleet.obey(Request(*request, **more), self.now, self.wall)

    def stop(self):
        self.fleet.stop(self.now, self.wall)

    def page(self):
        reports = [asset.report for asset in self.fleet.assets.values()]
        return Page(metrics.page(reports, {"messages_dropped_total": self.drops.counts}).decode())

    def logbook(self, asset="pump"):
        """As it is on the disk."""
        return read_logbook(self.fleet.store.folder, asset)
