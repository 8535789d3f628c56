"""Released steps → the monitor, in as few calls as possible → each asset's verdict."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from itertools import compress, groupby
from operator import add
from typing import NamedTuple

import numpy as np

from kpcamon_agent.core.arrays import Floats, by_stream
from kpcamon_agent.core.monitor import Monitor
from kpcamon_agent.core.scores import SCORING, STALE, WARMING_UP, Scores
from kpcamon_agent.service.advisories import steady_summaries
from kpcamon_agent.service.alarms import steps_by_stream
from kpcamon_agent.service.asset import Asset
from kpcamon_agent.service.cases.recent import case_rows
from kpcamon_agent.service.drops import Drops

ROWS_PER_CALL = 256  # more is hardly faster, and a row needs a kernel value for every anchor
STREAMS_PER_CALL = 128  # each brings a copy of its memory


class Job(NamedTuple):
    asset: Asset
    times: Floats
    values: Floats
    shift: float  # added to the times for the monitor


def score(work: list[list[Job]], drops: Drops, now: float, wall: float) -> None:
    """Each inner list holds one asset's jobs, in order."""
    queues = [jobs[::-1] for jobs in work if jobs]
    while queues:
        by_length = defaultdict(list)
        for queue in queues:
            job = _next_part(queue)
            by_length[len(job.times)].append(job)
        for steps, jobs in by_length.items():
            # Narrow models go together, since each is filled up to the widest in its call.
            jobs.sort(key=lambda job: (job.asset.entry.monitor.width, id(job.asset.entry.monitor)))
            streams = min(ROWS_PER_CALL // steps, STREAMS_PER_CALL)
            for start in range(0, len(jobs), streams):
                _score_apart_on_failure(jobs[start : start + streams], drops, now, wall)
        queues = [queue for queue in queues if queue]


def _next_part(queue: list[Job]) -> Job:
    asset, times, values, shift = job = queue.pop()
    if len(times) <= ROWS_PER_CALL:
        return job
    queue.append(Job(asset, times[ROWS_PER_CALL:], values[ROWS_PER_CALL:], shift))
    return Job(asset, times[:ROWS_PER_CALL], values[:ROWS_PER_CALL], shift)


def _score_apart_on_failure(jobs: list[Job], drops: Drops, now: float, wall: float) -> None:
    try:
        _score_together(jobs, now, wall)
    except Exception as error:  # one asset's trouble must not blind those that share its call
        if len(jobs) == 1:
            drops.add("internal_error", f"{jobs[0].asset.name}: {error!r}", len(jobs[0].times))
            jobs[0].asset.give_up("its data could not be scored")
            return
        for job in jobs:  # again one by one, but for those whose monitor had already taken the steps
            if job.asset.entry.monitor.last_time(job.asset.slot) < job.times[0] + job.shift:
                _score_apart_on_failure([job], drops, now, wall)


def _score_together(jobs: list[Job], now: float, wall: float) -> None:
    assets, times, values, shifts = zip(*jobs, strict=True)
    streams = [
        (monitor, np.array([asset.slot for asset in own]))
        for monitor, own in groupby(assets, key=lambda asset: asset.entry.monitor)
    ]
    stamps = np.array(times).T
    readings = _side_by_side(values)
    scores = Monitor.advance_together(streams, stamps + shifts, readings)
    rows = case_rows(scores, stamps, readings, [asset.entry.model for asset in assets])

    # A report keeps its scores alive, so it gets the last step alone.
    last = scores if len(times[0]) == 1 else _last_step(scores)
    windows = scores.window.sum(axis=0).tolist()
    over = scores.over.sum(axis=0).tolist()
    since_window = scores.window[::-1].argmax(axis=0).tolist()
    alarmed = by_stream(scores.alarm)
    alarm_steps = steps_by_stream(scores) if any(alarmed) or any(a.alarms.standing for a in assets) else []
    summaries = steady_summaries(scores)
    states = last.state[0].tolist()
    any_lost = by_stream(last.estimated)
    newest = last.time[0].tolist()
    for stream, asset in enumerate(assets):
        blind = states[stream] == WARMING_UP or asset.state == STALE
        if blind or asset.pace.gaps:
            asset.pace.note_steps(scores.time[:, stream], blind)
        asset.pace.last_step = newest[stream]
        if windows[stream]:
            asset.windows += windows[stream]
            asset.over = tuple(map(add, asset.over, over[stream]))
            asset.last_window = float(times[stream][-1 - since_window[stream]])
        lost = compress(asset.entry.model.sensors, last.estimated[0, stream]) if any_lost[stream] else ()
        asset.note_state(states[stream], [sensor.name for sensor in lost])
        asset.scores = last if states[stream] == SCORING else None
        asset.stream = stream
        if summaries[stream] != asset.advisories.latest:
            asset.advisories.follow(scores, stream)
        if alarmed[stream] or asset.alarms.standing:
            if asset.alarms.follow(alarm_steps[stream], scores, stream, now, wall):
                asset.save_soon()
            blame = scores.blame[:, stream, : values[stream].shape[1]]
            asset.recorder.follow(rows[stream], blame, asset.alarms.causes)
        else:
            asset.recorder.add(rows[stream])


def _side_by_side(values: Sequence[Floats]) -> Floats:
    """Stack arrays (T, columns), which come narrowest first, as (T, B, C). The filling is 1."""
    if values[0].shape == values[-1].shape:
        return np.array(values).swapaxes(0, 1)
    readings = np.ones((len(values[0]), len(values), values[-1].shape[1]))
    for stream, own in enumerate(values):
        readings[:, stream, : own.shape[1]] = own
    return readings


def _last_step(scores: Scores) -> Scores:
    fields = ((field.name, getattr(scores, field.name)) for field in dataclasses.fields(scores))
    last = {name: array[-1:].copy() for name, array in fields if isinstance(array, np.ndarray)}
    return dataclasses.replace(scores, **last)  # type: ignore[arg-type]
