"""Write into an asset's logbook what a person says of a case or of a sensor."""

from kpcamon_agent.config.yamlfile import near_miss
from kpcamon_agent.core.resample.holding import most_lost
from kpcamon_agent.errors import InputError
from kpcamon_agent.formats.case_table import iso
from kpcamon_agent.formats.logbook import Mute, Signature, Verdict
from kpcamon_agent.service.asset import Asset
from kpcamon_agent.service.requests import Request
from kpcamon_agent.service.store import Store
from kpcamon_agent.throttle import log


def close(asset: Asset, request: Request, said: Signature, store: Store) -> str:
    """Give a case its verdict, in place of any that an earlier `close` gave it. No score changes."""
    number = request.case
    is_open = asset.recorder.open_case is not None and asset.recorder.open_case[0] == number
    with store.changing_logbook(asset.name) as logbook:
        earlier = [each for each in logbook.verdicts if each.case == number and not each.withdrawn]
        closed = [each for each in earlier if not each.accepted]
        accepted = [each for each in earlier if each.accepted]
        span = asset.recorder.span_of(number)
        if span is None and closed:  # its readings have been evicted
            span = closed[-1].start, closed[-1].end
        if span is None:
            raise InputError(f"{asset.name} has no case {number}; `kpcamon-agent cases` lists those it has")
        if request.verdict == "fault" and accepted and accepted[0].start <= span[0]:
            raise InputError(
                f"all of case {number} was accepted as normal: take that back first, with `accept --undo`"
            )
        for verdict in closed:
            verdict.withdrawn = said
        verdict = Verdict(
            kind=request.verdict, start=span[0], end=span[1], said=said, case=number, name=request.name
        )
        logbook.verdicts.append(verdict)
    asset.use_logbook(logbook, said.time)
    log.info("%s: case %d closed as %s by %s", asset.name, number, verdict.words, said.user)

    lines = [f"{asset.name}: case {number}, from {iso(span[0])} to {iso(span[1])}, is {verdict.words}"]
    lines += [f"This replaces the verdict {each.words}." for each in closed]
    if accepted:
        lines.append(f"Its steps from {iso(accepted[0].start)} on were accepted, and stay normal.")
    elif verdict.kind == "normal" and is_open:
        lines.append("Its alarm stands. `kpcamon-agent accept` ends it by taking a new baseline.")
    elif verdict.kind == "normal":
        lines.append("The model learns this when it is retrained, and until then may alarm on it again.")
    return "\n".join(lines)


def mute(asset: Asset, request: Request, said: Signature, store: Store) -> str:
    """Estimate a sensor from the others for a time, in place of any mute that it has."""
    sensor = _sensor_named(asset, request.sensors[0])
    until = said.time + request.seconds
    with store.changing_logbook(asset.name) as logbook:
        muted = {each.sensor for each in logbook.standing_mutes()}
        _refuse_blinding(asset, sensor, muted)
        for each in logbook.standing_mutes():
            if each.sensor == sensor:
                each.end = asset.data_time(said.time)
                each.withdrawn = said
        logbook.mutes.append(Mute(sensor=sensor, start=asset.data_time(said.time), until=until, said=said))
    asset.use_logbook(logbook, said.time)
    line = f"{asset.name}: {sensor} is muted until {iso(round(until))}"
    log.warning("%s, by %s", line, said.user)
    return f"{line}. It is estimated from the other sensors, and a fault that shows only there goes unseen."


def unmute(asset: Asset, request: Request, said: Signature, store: Store) -> str:
    """A sensor that a new model lacks can still be unmuted."""
    with store.changing_logbook(asset.name) as logbook:
        standing = {each.sensor: each for each in logbook.standing_mutes()}
        named = request.sensors[0]
        sensor = named if named in standing else _sensor_named(asset, named)
        if sensor not in standing:
            raise InputError(f"{sensor} of {asset.name} is not muted, so there is nothing to undo")
        standing[sensor].end = asset.data_time(said.time)
        standing[sensor].withdrawn = said
    asset.use_logbook(logbook, said.time)
    log.info("%s: %s is unmuted by %s", asset.name, sensor, said.user)
    return f"{asset.name}: {sensor} is watched again"


def _sensor_named(asset: Asset, text: str) -> str:
    names = [sensor.name for sensor in asset.entry.model.sensors]
    if text in names:
        return text
    nearest = near_miss(text, names)
    if nearest and nearest.casefold() == text.strip().casefold():
        return nearest
    hint = f"did you mean {nearest}? It" if nearest else "it"
    raise InputError(f"{asset.name} has no sensor {text!r}; {hint} has {', '.join(names)[:300]}")


def _refuse_blinding(asset: Asset, sensor: str, muted: set[str]) -> None:
    model = asset.entry.model
    others = [each.name for each in model.sensors if each.name in muted and each.name != sensor]
    most = most_lost(len(model.sensors))
    if len(others) >= most:
        remedy = f"unmute {' or '.join(others)}, or " if others else ""
        raise InputError(
            f"only {most} of the {len(model.sensors)} sensors of {asset.name} can be estimated from the "
            f"rest: {remedy}train a model with --ignore {sensor}"
        )
    owners = [each.name for each in model.sensors for _ in each.columns]
    if model.off and sensor in {owners[column] for column in model.off.columns}:
        raise InputError(
            f"{sensor} tells when {asset.name} is off, so it cannot be estimated: "
            "train a model whose --off-when names another sensor"
        )
