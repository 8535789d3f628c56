"""`kpcamon-agent export`: write out what `kpcamon retrain` needs to train each asset again."""

import argparse
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from kpcamon_agent.atomic import replacing
from kpcamon_agent.config.schema import Config, load_config
from kpcamon_agent.core.arrays import Floats, stretches
from kpcamon_agent.core.model import Model
from kpcamon_agent.errors import InputError
from kpcamon_agent.formats.case_table import iso
from kpcamon_agent.formats.cases import CaseContent
from kpcamon_agent.formats.export import (
    HISTORY_FILE,
    LOG_FILE,
    MODEL_FILE,
    UNJUDGED,
    LogRow,
    history_csv,
    log_csv,
)
from kpcamon_agent.formats.history import ALARM, READINGS, TIME, decode_block
from kpcamon_agent.formats.logbook import Logbook, Signature
from kpcamon_agent.formats.model import parse_model, read_model_file
from kpcamon_agent.formats.recordings import folder_name
from kpcamon_agent.formats.state import decode_state
from kpcamon_agent.service.cases.book import read_cases
from kpcamon_agent.service.history.archive import block_files, history_folder
from kpcamon_agent.service.requests import Request, agent_runs, ask
from kpcamon_agent.service.store import own_model_path, read_logbook
from kpcamon_agent.throttle import log
from kpcamon_agent.tools.state_folder import find_state

_MOMENT = 1e-4  # seconds, less than any step: a row of kind `ignore` stops just short of its end


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-c", "--config", type=Path, required=True, metavar="agent.yaml")
    add("asset", nargs="?", metavar="ASSET", help="only this asset (default: all)")
    add("-o", "--output", type=Path, required=True, metavar="FOLDER", help="gets a folder for each asset")


def run(args: argparse.Namespace) -> int:
    config = load_config(args.config)
    state = find_state(args.config, config)
    models = _configured_models(config, state)
    if args.asset is not None and args.asset not in models:
        raise InputError(f"{args.config}: there is no asset {args.asset!r}; it has {', '.join(models)[:300]}")
    if args.output.exists() and not args.output.is_dir():
        raise InputError(f"{args.output} is a file: give -o a folder")
    with agent_runs(state) as runs, suppress(InputError, OSError):  # then what is on the disk will do
        if runs:
            ask(state, Request("write cases"), patience=10)
    outcomes = set()
    for name in models if args.asset is None else [args.asset]:
        try:
            print(f"{name}: {_export(state, name, models[name], args.output / folder_name(name))}")
            outcomes.add("written")
        except _NoSteps:
            print(f"{name}: no steps have been kept, so it is left out")
        except InputError as error:
            print(f"{name}: failed: {error}")
            outcomes.add("failed")
    if not outcomes:
        raise InputError(
            f"{state} holds no history: let the agent run on live data first, "
            "with limits.max_history_bytes above 0"
        )
    if "written" in outcomes:
        print(f"Wrote {args.output}. Next, on a workstation: kpcamon retrain {args.output} -o MODELS")
    return int("failed" in outcomes)


class _NoSteps(Exception):
    pass


def _configured_models(config: Config, state: Path) -> dict[str, Path | None]:
    """By asset. One that traffic named is known by its saved state, which has the topics of its entry."""
    models = {entry.name: entry.model for entry in config.assets if entry.name}
    by_topics = {tuple(entry.topics): entry.model for entry in reversed(config.assets) if not entry.name}
    for path in sorted(state.glob("*.state")) if by_topics else ():
        with suppress(OSError, ValueError):
            saved = decode_state(path.read_bytes())
            if tuple(saved.topics) in by_topics:
                models.setdefault(saved.name, by_topics[tuple(saved.topics)])
    return models


def _export(state: Path, name: str, configured: Path | None, folder: Path) -> str:
    if configured is None:
        raise InputError("its entry in the config has no model")
    logbook = read_logbook(state, name)
    content = read_model_file(configured)
    model = parse_model(content, str(configured))
    if own := own_model_path(state, logbook, model.id):
        content = read_model_file(own)
        model = parse_model(content, str(own))
    cases = dict(read_cases(state, name))
    rows = _steps(history_folder(state, name), cases, model)
    if not len(rows):
        raise _NoSteps
    _blank_muted(rows, logbook, model)
    unjudged = list(_unjudged_alarms(rows, logbook, model))
    events = [*_verdicts(logbook, cases), *_mutes(logbook, rows[-1, TIME]), *unjudged]

    folder.mkdir(parents=True, exist_ok=True)
    with replacing(folder / HISTORY_FILE) as stream:
        stream.writelines(history_csv(model.sensors, rows[:, TIME], rows[:, READINGS:]))
    for file, data in (LOG_FILE, log_csv(events)), (MODEL_FILE, content):
        with replacing(folder / file) as stream:
            stream.write(data)
    first, last = (iso(time)[:16].replace("T", " ") for time in rows[[0, -1], TIME])
    return (
        f"{len(rows):,} steps from {first} to {last} UTC; verdicts: {len(logbook.standing_verdicts())}; "
        f"alarms with no verdict, which will not be learned: {len(unjudged)}"
    )


def _steps(folder: Path, cases: dict[int, CaseContent], model: Model) -> Floats:
    """The rows of the history and of the cases, with the model's columns, once each and in time order."""
    names = model.column_names
    parts = [np.empty((0, READINGS + len(names)))]
    for content in cases.values():
        parts += [
            _with_columns(each.table, content.layouts[each.model_id].columns, names) for each in content.steps
        ]
    for path in block_files(folder):
        try:
            block = decode_block(path.read_bytes())
            parts.append(_with_columns(block.rows, block.columns, names))
        except FileNotFoundError:  # it was thinned out just now
            continue
        except ValueError as error:
            log.warning("%s is left out: %s", path, error)
    latest_first = np.concatenate(parts)[::-1]
    return latest_first[np.unique(latest_first[:, TIME], return_index=True)[1]]


def _with_columns(rows: Floats, columns: list[str], wanted: list[str]) -> Floats:
    """Steps that an earlier model scored may lack a sensor."""
    places = {name: READINGS + place for place, name in enumerate(columns)}
    chosen = rows[:, [*range(READINGS), *(places.get(name, TIME) for name in wanted)]]
    chosen[:, READINGS:][:, [name not in places for name in wanted]] = np.nan
    return chosen


def _blank_muted(rows: Floats, logbook: Logbook, model: Model) -> None:
    sensor_of = np.array([sensor.name for sensor in model.sensors for _ in sensor.columns])
    for mute in logbook.mutes:
        first, last = np.searchsorted(rows[:, TIME], [mute.start, mute.end or np.inf], side="right")
        rows[first:last, READINGS:][:, sensor_of == mute.sensor] = np.nan


def _mutes(logbook: Logbook, latest: float) -> Iterator[LogRow]:
    for mute in logbook.mutes:
        end = (mute.end or latest) + _MOMENT
        if mute.start + _MOMENT < end:
            yield LogRow(mute.start + _MOMENT, end, "ignore", mute.sensor, note=_note("muted", mute.said))


def _verdicts(logbook: Logbook, cases: dict[int, CaseContent]) -> Iterator[LogRow]:
    for verdict in logbook.standing_verdicts():
        accepted = verdict.accepted
        subject = "accepted" if verdict.case is None else f"case {verdict.case}"
        note = _note(subject, verdict.said)
        if verdict.kind == "fault":
            yield LogRow(verdict.start, verdict.end, "failure", name=verdict.name, note=note)
            continue
        blamed = cases[verdict.case].case.sensors if verdict.case in cases else []
        sensor = blamed[0] if len(blamed) == 1 else ""
        yield LogRow(verdict.start, verdict.end, "normal", sensor, note=note)
        if accepted and accepted.kind == "offset":
            for column in accepted.moved:
                yield LogRow(verdict.start, None, "change", column, note=note)


def _note(subject: str, said: Signature) -> str:
    who = f" by {said.user}" if said.user else ""
    why = f": {said.note}" if said.note else ""
    return f"{subject}{who} on {iso(said.time)[:10]}{why}"


def _unjudged_alarms(rows: Floats, logbook: Logbook, model: Model) -> Iterator[LogRow]:
    """Each stretch of steps in alarm that no verdict covers, with the steps that it took to raise it."""
    times, alarm = rows[:, TIME], rows[:, ALARM] > 0
    judged = np.zeros(len(rows), dtype=bool)
    for verdict in logbook.standing_verdicts():
        judged |= (verdict.start <= times) & (times <= verdict.end)
    for stretch in stretches(alarm & ~judged):
        first = stretch.start
        while first > max(stretch.start - model.alarm.raise_after, 0) and not judged[first - 1]:
            first -= 1
        yield LogRow(times[first], times[stretch.stop - 1] + _MOMENT, "ignore", note=UNJUDGED)
