"""All assets: messages in, reports out, and state to disk in between."""

import math

from kpcamon_agent.mqtt.backlog import Batch
from kpcamon_agent.payloads.router import Sample
from kpcamon_agent.service.asset import Asset, Entry
from kpcamon_agent.service.drops import Drops
from kpcamon_agent.service.repeats import Repeats
from kpcamon_agent.service.scoring import Job, score
from kpcamon_agent.service.setup import Setup
from kpcamon_agent.service.store import Store

# Values waiting in all timelines, some 6 MiB. Beyond it, the largest stop waiting for stragglers.
MOST_WAITING = 200_000
SWEEP_SECONDS = 0.05  # timers look at every asset, so they fire no closer together than this
RETRY_SAVE_SECONDS = 30.0


class Fleet:
    def __init__(self, setup: Setup, drops: Drops, now: float, wall: float) -> None:
        self.assets: dict[str, Asset] = {}
        self.store = Store()
        self.online = True  # without the broker, nothing shows that a quiet source is alive
        self.wake = now  # when `settle` has to be called again if nothing comes
        self._drops, self._repeats = drops, Repeats()
        self._touched: dict[Asset, None] = {}
        self._waiting = 0
        self._least_waiting = 0  # what the latest squeeze left; squeezing that again would be wasted
        self._setup = setup
        self.configure(setup, now, wall)

    def configure(self, setup: Setup, now: float, wall: float) -> None:
        """Keep each asset that has the same name and model as before."""
        moved = setup.state_folder != self.store.folder
        self._setup = setup
        self.store.open(setup.state_folder)
        assets = {name: self._place(name, entry, now, wall) for name, entry in self._homes().items()}
        for name, asset in self.assets.items():
            if moved or (name not in assets and asset.save_at < math.inf):
                self._save(assets.get(name, asset), now, wall)
        self.assets, self.wake = assets, now
        self._waiting = sum(asset.size for asset in assets.values())

    def take(self, batch: Batch) -> None:
        route = self._setup.router.route
        messages, _, now, wall = batch
        for topic, payload, retained in messages:
            samples = route(topic, payload, retained, wall)
            if not samples:
                continue
            if samples[0][2] is not None and self._repeats.seen((topic, payload, samples[0][2]), now):
                self._drops.add("duplicate", f"{samples[0][1]}: the same message came moments ago")
                continue
            self._deliver(samples, now, wall)

    def _deliver(self, samples: list[Sample], now: float, wall: float) -> None:
        entries = self._setup.entries
        for entry, name, time, columns, values in samples:
            asset = self.assets.get(name)
            try:
                if asset is None or asset.entry is not entries[entry]:
                    asset = self._admit(name, entries[entry], now, wall)
                if asset is not None:
                    self._touched[asset] = None
                    asset.timeline.take(time, columns, values, now, wall)
            except Exception as error:
                self._drops.add("internal_error", f"{name}: {error!r}")

    def interrupt(self) -> None:
        """There was a break in the stream between the messages taken so far and those to come."""
        for asset in self.assets.values():
            asset.interrupt()

    def settle(self, now: float, wall: float) -> None:
        """Score what is whole, and let the timers run. `now` is no later than any message still unread."""
        self._deliver(self._setup.router.overdue(wall), now, wall)
        due, self._touched = self._touched, {}
        for asset in due:
            asset.plan_save(now)
        if now >= self.wake:
            due |= self._sweep(now)
        work = [self._release(asset, now, wall) for asset in due]
        if self._waiting > MOST_WAITING + self._least_waiting:
            share = MOST_WAITING / len(self.assets) / 2
            large = dict.fromkeys(asset for asset in self.assets.values() if asset.size > share)
            score([jobs for jobs in work if jobs], self._drops, now, wall)
            work = [self._release(asset, now, wall, squeeze=True) for asset in large]
            due |= large
            self._least_waiting = sum(asset.size for asset in large)
        score([jobs for jobs in work if jobs], self._drops, now, wall)
        for asset in due:
            if asset.resting:
                quiet_for = self._setup.router.quiet_for(asset.name, wall) if self.online else math.inf
                asset.note_source(quiet_for, now)
            asset.run_timers(now, wall)
            # A change of alarm is on disk before anyone can see it.
            if asset.save_at <= now:
                self._save(asset, now, wall)
            asset.publish()
            self.wake = min(self.wake, max(asset.wake, now + SWEEP_SECONDS))

    def stop(self, now: float, wall: float) -> None:
        for asset in self.assets.values():
            asset.timeline.give_verdicts(now, wall)
        self.wake = now
        self._touched |= dict.fromkeys(asset for asset in self.assets.values() if asset.size)
        self.settle(now, wall)
        for asset in self.assets.values():
            if asset.save_at < math.inf:
                self._save(asset, now, wall)

    def _sweep(self, now: float) -> dict[Asset, None]:
        timers = {asset: asset.wake for asset in self.assets.values()}
        self.wake = max(
            min((at for at in timers.values() if at > now), default=math.inf), now + SWEEP_SECONDS
        )
        return dict.fromkeys(asset for asset, at in timers.items() if at <= now)

    def _release(self, asset: Asset, now: float, wall: float, squeeze: bool = False) -> list[Job]:
        try:
            jobs = [Job(asset, *steps) for steps in asset.timeline.release(now, wall, squeeze)]
        except Exception as error:
            self._drops.add("internal_error", f"{asset.name}: {error!r}")
            asset.give_up("its data could not be put in order")
            jobs = []
        self._waiting -= asset.size
        asset.size = asset.timeline.size
        self._waiting += asset.size
        return jobs

    def _homes(self) -> dict[str, Entry]:
        """Each known asset's entry. One that traffic named stays known, so that its silence shows."""
        config, entries = self._setup.config, self._setup.entries
        named = [(settings.name, entry) for settings, entry in zip(config.assets, entries, strict=True)]
        homes = {name: entry for name, entry in named if name}
        by_topics = {tuple(entry.topics): entry for name, entry in reversed(named) if not name}
        known = {name: asset.entry.topics for name, asset in self.assets.items()}
        known |= {saved.name: saved.topics for saved in self.store.others({*homes, *known})}
        for name, topics in known.items():
            if tuple(topics) in by_topics and len(homes) < config.limits.max_assets:
                homes.setdefault(name, by_topics[tuple(topics)])
        return homes

    def _admit(self, name: str, entry: Entry, now: float, wall: float) -> Asset | None:
        if name not in self.assets and len(self.assets) >= self._setup.config.limits.max_assets:
            self._drops.add("too_many_assets", f"{name!r} is past limits.max_assets")
            return None
        self.assets[name] = self._place(name, entry, now, wall)
        return self.assets[name]

    def _place(self, name: str, entry: Entry, now: float, wall: float) -> Asset:
        """The running asset of this name if its model is the same, or else its heir, or else a new one."""
        max_skew, old = self._setup.config.limits.max_clock_skew, self.assets.get(name)
        if old and old.entry.model.id == entry.model.id:
            old.move_to(entry, max_skew)
            return old
        asset = Asset(name, entry, max_skew, self._drops, now)
        saved = old.save(now, wall) if old else self.store.read(name)
        if old:
            asset.inherit_values(old, now, wall)
            self._touched[asset] = None
        if saved:
            try:
                asset.restore(saved, now, wall)
            except ValueError as error:
                self.store.unusable(name, error)
        return asset

    def _save(self, asset: Asset, now: float, wall: float) -> None:
        asset.save_at = math.inf if self.store.write(asset.save(now, wall)) else now + RETRY_SAVE_SECONDS
