"""All assets: messages in, reports out, and state to disk in between."""

import math
from pathlib import Path

from kpcamon_agent.errors import InputError
from kpcamon_agent.mqtt.backlog import Batch
from kpcamon_agent.payloads.router import Sample
from kpcamon_agent.service.asset import Asset, Entry
from kpcamon_agent.service.baselines import changes
from kpcamon_agent.service.baselines.shelf import Shelf
from kpcamon_agent.service.cases.book import Book
from kpcamon_agent.service.cases.recorder import Recorder
from kpcamon_agent.service.drops import Drops
from kpcamon_agent.service.repeats import Repeats
from kpcamon_agent.service.requests import Request
from kpcamon_agent.service.scoring import Job, score
from kpcamon_agent.service.setup import Setup
from kpcamon_agent.service.store import Store
from kpcamon_agent.throttle import log

# Values waiting in all timelines, some 6 MiB. Beyond it, the largest stop waiting for stragglers.
MOST_WAITING = 200_000
SWEEP_SECONDS = 0.05  # timers look at every asset, so they fire no closer together than this
RETRY_SAVE_SECONDS = 30.0


class Fleet:
    def __init__(self, setup: Setup, drops: Drops, now: float, wall: float) -> None:
        self.assets: dict[str, Asset] = {}
        self.store = Store()
        self._book, self._shelf = Book(self.store), Shelf(self.store)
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
        before, self._setup = self.store.folder, setup
        self.store.open(setup.state_folder)
        if moved := setup.state_folder != before:
            self._move_from(before)
        homes = self._homes()
        assets = {name: self._place(name, entry, len(homes), now, wall) for name, entry in homes.items()}
        for name, asset in self.assets.items():
            if moved or (name not in assets and asset.save_at < math.inf):
                self._save(assets.get(name, asset), now, wall)
            if name not in assets:
                asset.recorder.set_aside()
                asset.close()
                self._touched.pop(asset, None)
        self._book.limit(setup.config.limits)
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
                if asset is None or asset.configured is not entries[entry]:
                    asset = self._admit(name, entries[entry], now, wall)
                if asset is not None:
                    self._touched[asset] = None
                    asset.timeline.take(time, columns, values, now, wall)
            except Exception as error:
                self._drops.add("internal_error", f"{name}: {error!r}")

    def interrupt(self) -> None:
        """There was a break in the stream between the messages taken so far and those to come."""
        self._setup.router.interrupt()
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
            score(work, self._drops, now, wall)
            work = [self._release(asset, now, wall, squeeze=True) for asset in large]
            due |= large
            self._least_waiting = sum(asset.size for asset in large)
        score(work, self._drops, now, wall)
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

    def obey(self, request: Request, now: float, wall: float) -> str:
        """What to tell whoever asked. InputError if it cannot be done."""
        if request.action == "write cases":
            for each in self.assets.values():
                each.recorder.flush()
            return ""
        if not (asset := self.assets.get(request.asset)):
            raise InputError(
                f"the agent has no asset {request.asset!r}; it has {', '.join(self.assets)[:300]}"
            )
        if request.action == "undo":
            answer = changes.undo(asset, self._shelf)
        else:
            answer = changes.accept(asset, request.sensors, self._shelf, wall)
        self._save(asset, now, wall)
        asset.publish()
        self.wake = now
        unsaved = "\nIts state cannot be saved, so a restart would forget this: make room on the disk"
        return answer if asset.save_at == math.inf else answer + unsaved

    def stop(self, now: float, wall: float) -> None:
        for asset in self.assets.values():
            asset.timeline.give_verdicts(now, wall)
        self.wake = now
        self._touched |= dict.fromkeys(asset for asset in self.assets.values() if asset.size)
        self.settle(now, wall)
        for asset in self.assets.values():
            if asset.save_at < math.inf:
                self._save(asset, now, wall)

    def _move_from(self, folder: Path) -> None:
        """Cases stay in the old state folder, and accepted models come along."""
        for asset in self.assets.values():
            asset.recorder.finish()
        self._book.open()
        if self.assets:
            self._shelf.copy_from(folder)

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
        count = len(self.assets) + (name not in self.assets)
        self.assets[name] = self._place(name, entry, count, now, wall)
        for asset in self.assets.values() if (count - 1).bit_count() == 1 else ():
            asset.recorder.share_with(count)
        return self.assets[name]

    def _place(self, name: str, entry: Entry, count: int, now: float, wall: float) -> Asset:
        """The running asset of this name if its model is the same, or else its heir, or else a new one."""
        max_skew, old = self._setup.config.limits.max_clock_skew, self.assets.get(name)
        recorder = old.recorder if old else Recorder(name, entry.model, self._book, count)
        recorder.share_with(count)
        if old and old.configured.model.id == entry.model.id:
            old.move_to(entry, max_skew)
            return old
        asset = Asset(recorder, entry, max_skew, self._drops, now)
        saved = old.save(now, wall) if old else self.store.read(name)
        if saved and saved.accepted and saved.configured_id != entry.model.id:
            log.warning("%s: its own baseline gives way to the newly configured model", name)
        elif saved and saved.accepted and (own := self._shelf.load(name, saved.accepted[-1], entry.model)):
            asset.start_afresh(own, saved.accepted)
        if old:
            recorder.use(entry.model)
            asset.inherit_values(old, now, wall)
            old.close()
            self._touched.pop(old, None)
            self._touched[asset] = None
        if saved:
            try:
                asset.restore(saved, now, wall)
            except ValueError as error:
                self.store.unusable(name, error)
        if not asset.alarms.standing:
            recorder.end()
        asset.publish()
        return asset

    def _save(self, asset: Asset, now: float, wall: float) -> None:
        asset.recorder.flush(sync=True)
        asset.save_at = math.inf if self.store.write(asset.save(now, wall)) else now + RETRY_SAVE_SECONDS
