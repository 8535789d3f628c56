"""All assets: messages in, reports out, and state to disk in between."""

import math
from pathlib import Path

from kpcamon_agent.config.schema import is_asset_name
from kpcamon_agent.config.yamlfile import near_miss
from kpcamon_agent.errors import InputError
from kpcamon_agent.formats.logbook import Logbook, Signature
from kpcamon_agent.formats.state import SavedAsset
from kpcamon_agent.mqtt.backlog import Batch
from kpcamon_agent.payloads.router import Sample
from kpcamon_agent.service import accept, verdicts
from kpcamon_agent.service.asset import Asset, Entry
from kpcamon_agent.service.cases.book import Book
from kpcamon_agent.service.cases.recorder import Recorder
from kpcamon_agent.service.drops import Drops
from kpcamon_agent.service.history.archive import Archive
from kpcamon_agent.service.models import ModelStore
from kpcamon_agent.service.repeats import Repeats
from kpcamon_agent.service.requests import Request
from kpcamon_agent.service.scoring import Job, score
from kpcamon_agent.service.setup import Setup
from kpcamon_agent.service.store import Store, asset_key
from kpcamon_agent.service.upgrade import earlier_verdicts
from kpcamon_agent.throttle import log

# Values waiting in all timelines, some 6 MiB. Beyond it, the largest stop waiting for stragglers.
MOST_WAITING = 200_000
SWEEP_SECONDS = 0.05  # timers look at every asset, so they fire no closer together than this
RETRY_SAVE_SECONDS = 30.0


class Fleet:
    def __init__(self, setup: Setup, drops: Drops, now: float, wall: float) -> None:
        self.assets: dict[str, Asset] = {}
        self.store = Store()
        self._book = Book(self.store)
        self._archive = Archive(self.store)
        self._models = ModelStore(self.store)
        self._evictions_shown = 0
        self.online = True  # without the broker, nothing shows that a quiet source is alive
        self.wake = now  # when `settle` has to be called again if nothing comes
        self._drops = drops
        self._repeats = Repeats()
        self._touched: dict[Asset, None] = {}
        self._resumed_at = -math.inf
        self._waiting = 0
        self._least_waiting = 0  # what the latest squeeze left; squeezing that again would be wasted
        self._setup = setup
        self.configure(setup, now, wall)

    def configure(self, setup: Setup, now: float, wall: float) -> None:
        """Keep each asset that has the same name and model as before."""
        before = self.store.folder
        self._setup = setup
        self.store.open(setup.state_folder)
        if moved := setup.state_folder != before:
            self._move_from(before)
        homes = self._homes()
        self._archive.configure(setup.config.limits.max_history_bytes, homes)
        assets = {name: self._place(name, entry, len(homes), now, wall) for name, entry in homes.items()}
        for name, asset in self.assets.items():
            if moved or (name not in assets and asset.save_at < math.inf):
                self._save(assets.get(name, asset), now, wall)
            if name not in assets:
                asset.recorder.set_aside()
                asset.close()
                self._touched.pop(asset, None)
        self._book.limit(setup.config.limits)
        self.assets = assets
        self.wake = now
        self._waiting = sum(asset.size for asset in assets.values())

    def take(self, batch: Batch) -> None:
        route = self._setup.router.route
        messages, _, now, wall = batch
        for topic, payload, retained in messages:
            samples = route(topic, payload, retained, wall)
            if not samples:
                continue
            _, name, time, _, _ = samples[0]
            if time is not None and self._repeats.seen((topic, payload, time), now):
                self._drops.add("duplicate", f"{name}: the same message came moments ago")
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

    def expect_backlog(self, now: float) -> None:
        """The broker has resumed a persistent session, and is about to deliver what it has queued."""
        self._resumed_at = now
        for asset in self.assets.values():
            asset.timeline.expect_backlog(now)

    def settle(self, now: float, wall: float) -> None:
        """Score the complete steps, and run the timers. `now` is no later than any message still unread."""
        self._deliver(self._setup.router.overdue(wall), now, wall)
        due = self._touched
        self._touched = {}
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
            if asset.mutes and wall >= min(asset.mutes.values()):
                self._end_mutes(asset, wall)
            asset.run_timers(now, wall)
            # A change of alarm is on disk before anyone can see it.
            if asset.save_at <= now:
                self._save(asset, now, wall)
            asset.publish()
            self.wake = min(self.wake, max(asset.wake, now + SWEEP_SECONDS))
        if self._book.evictions != self._evictions_shown:  # one asset's case may have evicted another's
            self._evictions_shown = self._book.evictions
            for asset in self.assets.values():
                asset.publish()

    def obey(self, request: Request, now: float, wall: float) -> str:
        """What to tell whoever asked. InputError if it cannot be done."""
        if request.action == "write cases":
            for each in self.assets.values():
                each.recorder.flush()
                each.recorder.history.flush()
            return ""
        if request.action == "list new":
            return "\n".join(name for name, each in self.assets.items() if each.needs_baseline)
        if not (asset := self.assets.get(request.asset)):
            nearest = near_miss(request.asset, self.assets)
            hint = f"did you mean {nearest}? It" if nearest else "it"
            raise InputError(
                f"the agent has no asset {request.asset!r}; {hint} has {', '.join(self.assets)[:300]}"
            )
        said = Signature(wall, request.user, request.note)
        match request.action:
            case "accept" | "accept new":
                answer = accept.accept(asset, request, said, self.store, self._models)
            case "undo":
                answer = accept.undo(asset, said, self.store, self._models, now)
            case "close":
                answer = verdicts.close(asset, request, said, self.store)
            case "mute":
                answer = verdicts.mute(asset, request, said, self.store)
            case "unmute":
                answer = verdicts.unmute(asset, request, said, self.store)
        self._save(asset, now, wall)
        asset.publish()
        self.wake = now
        return answer

    def stop(self, now: float, wall: float) -> None:
        for asset in self.assets.values():
            asset.timeline.give_verdicts(now, wall)
        self.wake = now
        self._touched |= dict.fromkeys(asset for asset in self.assets.values() if asset.size)
        self.settle(now, wall)
        for asset in self.assets.values():
            asset.recorder.history.flush()
            if asset.save_at < math.inf:
                self._save(asset, now, wall)

    def _move_from(self, folder: Path) -> None:
        """Cases stay in the old state folder, and verdicts, mutes and accepted models come along."""
        for asset in self.assets.values():
            asset.recorder.finish()
        self._book.open()
        if self.assets:
            self.store.copy_from(folder)
        for asset in self.assets.values():
            asset.recorder.note_verdicts(asset.logbook)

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
        """Each known asset's config entry. One that messages named is kept, so that it can go stale."""
        config = self._setup.config
        entries = self._setup.entries
        named = [(settings.name, entry) for settings, entry in zip(config.assets, entries, strict=True)]
        homes = {name: entry for name, entry in named if name}
        by_topics = {tuple(entry.topics): entry for name, entry in reversed(named) if not name}
        known = {name: asset.entry.topics for name, asset in self.assets.items()}
        # If there is no room for all, those in alarm come first.
        others = sorted(self.store.others({*homes, *known}), key=lambda saved: not saved.alarm)
        known |= {saved.name: saved.topics for saved in others}
        if by_topics:  # a lost state does not say its entry, so guess; the next message corrects that
            first_shared = next(entry for name, entry in named if not name)
            known = dict.fromkeys(self._names_of_lost_states(), first_shared.topics) | known
        for name, topics in known.items():
            if is_asset_name(name) and tuple(topics) in by_topics and len(homes) < config.limits.max_assets:
                homes.setdefault(name, by_topics[tuple(topics)])
        return homes

    def _names_of_lost_states(self) -> list[str]:
        """Assets whose saved state is unreadable. A plain name is in the file's name, and any in a case."""
        keys = self.store.lost_keys()
        names = [key.rpartition("-")[0] for key in keys] + self._book.names_in_open_cases(keys)
        return sorted(name for name in names if asset_key(name) in keys)

    def _admit(self, name: str, entry: Entry, now: float, wall: float) -> Asset | None:
        if name not in self.assets and len(self.assets) >= self._setup.config.limits.max_assets:
            self._drops.add("too_many_assets", f"{name!r} is past limits.max_assets")
            return None
        count = len(self.assets) + (name not in self.assets)
        self.assets[name] = self._place(name, entry, count, now, wall)
        self.assets[name].timeline.expect_backlog(self._resumed_at)
        passed_power_of_two = (count - 1).bit_count() == 1
        if passed_power_of_two:  # only then, so that a growing fleet does not resize every buffer each time
            for asset in self.assets.values():
                asset.recorder.share_with(count)
        return self.assets[name]

    def _place(self, name: str, entry: Entry, count: int, now: float, wall: float) -> Asset:
        """The running asset of this name if its model is the same, or else a new one with its state."""
        max_skew = self._setup.config.limits.max_clock_skew
        old = self.assets.get(name)
        recorder = old.recorder if old else Recorder(name, entry.model, self._book, self._archive, count)
        recorder.share_with(count)
        if old and old.configured.model.id == entry.model.id:
            old.move_to(entry, max_skew)
            return old
        asset = Asset(recorder, entry, max_skew, self._drops, now)
        saved = old.save(now, wall) if old else self.store.read(name)
        logbook = old.logbook if old else self._logbook(name, saved)
        asset.use_logbook(logbook, wall)
        if (model := self._models.in_use(logbook, entry.model)) is not entry.model:
            asset.start_afresh(model)
        elif old and old.entry.model.id != old.configured.model.id:
            log.warning("%s: its own baseline gives way to the new model, and returns with the old one", name)
        if old:
            recorder.use(model)
            asset.inherit_values(old, now, wall)
            old.close()
            self._touched.pop(old, None)
            self._touched[asset] = None
        self._restore(asset, saved, now, wall)
        if not asset.alarms.standing:
            recorder.end()
        if len(asset.mutes) < len(logbook.standing_mutes()):
            self._end_mutes(asset, wall)
        asset.publish()
        return asset

    def _restore(self, asset: Asset, saved: SavedAsset | None, now: float, wall: float) -> None:
        if saved:
            try:
                asset.restore(saved, now, wall)
            except ValueError as error:
                self.store.unusable(asset.name, error)
                asset.save_soon()
        elif asset_key(asset.name) not in self.store.lost_keys():
            asset.count_as_new()
        elif asset.recorder.case and asset.recorder.open_case:  # the case is the alarm's second record
            asset.alarms.raise_again(next(iter(asset.recorder.case.sensors), ""), now, wall)
            asset.entry.monitor.raise_alarm(asset.slot)
            asset.save_soon()

    def _logbook(self, name: str, saved: SavedAsset | None) -> Logbook:
        """With the accepts that an earlier version kept elsewhere."""
        logbook = self.store.logbook(name)
        if saved and saved.earlier_baselines and not logbook.verdicts:
            models = self._models.readable(name, saved.earlier_baselines.model_ids)
            cases = self._book.cases_of(name)
            logbook.verdicts = earlier_verdicts(saved.earlier_baselines, models, cases, saved.wall)
            if logbook.verdicts:
                self.store.keep_logbook(logbook)
        return logbook

    def _end_mutes(self, asset: Asset, wall: float) -> None:
        """End those whose time is up. That holds even if it cannot be written down."""
        for mute in asset.logbook.standing_mutes():
            if mute.until <= wall:
                mute.end = asset.data_time(wall)
                log.info("%s: the mute of %s has ended, so it is watched again", asset.name, mute.sensor)
                self.store.keep_logbook(asset.logbook)
        asset.use_logbook(asset.logbook, wall)

    def _save(self, asset: Asset, now: float, wall: float) -> None:
        asset.recorder.flush(sync=True)
        # A fault that was named while its alarm stood lasts for as long as the alarm did.
        if ended := asset.recorder.ended:
            for verdict in asset.logbook.verdicts:
                if verdict.kind == "fault" and verdict.case in ended and not verdict.withdrawn:
                    verdict.end = ended[verdict.case]
                    self.store.keep_logbook(asset.logbook)
            ended.clear()
        asset.save_at = math.inf if self.store.write(asset.save(now, wall)) else now + RETRY_SAVE_SECONDS
