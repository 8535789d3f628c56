"""train.yaml. Every setting is optional: what is not pinned here, the trainer chooses."""

import math
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import yaml
from msgspec import Meta

from kpcamon.history.layout import Layout
from kpcamon_agent.config.yamlfile import Duration, load_yaml, parsed_by, seconds
from kpcamon_agent.core.alarm import AlarmRule
from kpcamon_agent.errors import InputError

Positive = Annotated[float, Meta(gt=0)]
_RETIRED = "whiten", "pca", "lags", "window", "regions"
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_COMPARISON = re.compile(rf"\s*(.*?\S)\s*([<>])\s*({_NUMBER})(?:\s+(and|or)\s|\s*$)", re.IGNORECASE)
_LIMIT = re.compile(rf"\s*(.*?\S)\s*([<>])=?\s*({_NUMBER}|none)\s*", re.IGNORECASE)


def share(text: str) -> float:
    """`0.1%` or `0.001`."""
    try:
        number = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        number = 0.0
    if not 0 < number <= 0.2:
        raise InputError(f"{text!r} is not a share above 0 and up to 20%: write it like 0.1% or 0.001")
    return number


def condition(text: str) -> list[list[tuple[str, bool, float]]]:
    """`speed < 100 and power < 5 or stopped > 0.5` as groups of: the sensor, whether it is `<`, the value."""
    groups: list[list[tuple[str, bool, float]]] = [[]]
    rest = text
    while found := _COMPARISON.match(rest):
        groups[-1].append((found[1], found[2] == "<", float(found[3])))
        if not found[4]:
            return groups
        if found[4].lower() == "or":
            groups.append([])
        rest = rest[found.end() :]
    raise InputError(
        f"off_when {text!r} is not a condition: write it like 'speed < 100' or 'speed < 100 and power < 5'"
    )


def shift_size(text: str) -> float | None:
    """A number above zero, or `none` to take back a shift that was set before."""
    if text.strip().lower() == "none":
        return None
    try:
        size = float(text)
    except ValueError:
        size = math.nan
    if not 0 < size < math.inf:
        raise InputError(f"{text!r} is not a shift: give a number above 0 in the sensor's unit, like vib=0.3")
    return size


def limit_parts(text: str) -> tuple[str, bool, float | None]:
    """`vib < 4.5` as the sensor, whether it is `<`, and the value. `vib < none` takes a limit back."""
    found = _LIMIT.fullmatch(text)
    if found and found[3].lower() == "none":
        return found[1], found[2] == "<", None
    if not found or not math.isfinite(float(found[3])):
        raise InputError(f"{text!r} is not a limit: write what the machine must keep, like 'vib < 4.5'")
    return found[1], found[2] == "<", float(found[3])


class Settings(Layout, kw_only=True, forbid_unknown_fields=True):
    previous: str | None = None  # the path of the model whose settings are kept
    shifts: dict[str, Annotated[float | None, parsed_by(shift_size)]] = msgspec.field(default_factory=dict)
    limits: list[str] = msgspec.field(default_factory=list)
    false_alarm_budget: Annotated[float, parsed_by(share)] = 0.001
    off_when: str | None = None
    exclude: list[str] = msgspec.field(default_factory=list)
    events: str | None = None  # the maintenance log's path
    asset: str | None = None  # whose rows of it count, where the files do not say
    hold: dict[str, Duration] = msgspec.field(default_factory=dict)
    seed: Annotated[int, Meta(ge=0)] = 0
    clean: bool = True

    inputs: list[str] | None = None
    shared: list[str] = msgspec.field(default_factory=list)  # a site's tags: inputs, besides the others
    angles: list[str] | None = None
    settle: Duration | None = None

    kernel: Literal["rbf", "linear", "polynomial", "sigmoid"] = "rbf"
    degree: Annotated[int, Meta(ge=1, le=20)] | None = None  # of the polynomial kernel
    coef0: float | None = None  # of that and the sigmoid kernel
    method: Literal["auto", "exact", "nystroem", "random_features"] = "auto"
    width: Positive | None = None  # σ over the median distance
    sigma: Positive | None = None
    components: Positive | None = None  # under 1, a share of the variance
    anchors: Annotated[int, Meta(ge=2, le=4096)] | None = None
    smoothing: Annotated[float, Meta(gt=0, le=1)] | None = None
    alarm: AlarmRule = msgspec.field(default_factory=AlarmRule)

    regressor: Literal["ridge", "pls", "svr"] | None = None
    mode_names: dict[str, str] = msgspec.field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.width and self.sigma:
            raise InputError("width and sigma set the same thing: give one of them")
        if self.degree is not None and self.kernel != "polynomial":
            raise InputError("degree has no effect without kernel: polynomial; remove it")
        if self.coef0 is not None and self.kernel not in ("polynomial", "sigmoid"):
            raise InputError("coef0 has no effect without kernel: polynomial or sigmoid; remove it")
        if (self.width or self.sigma) and self.kernel == "linear":
            raise InputError("the linear kernel has no width: remove width and sigma")
        if self.method == "random_features" and self.kernel != "rbf":
            raise InputError("method: random_features needs kernel: rbf")
        if self.period is not None and self.period < 0.001:
            raise InputError("the period must be 1ms or more: send faster signals as waveforms")
        if self.off_when:
            condition(self.off_when)
        for limit in self.limits:
            limit_parts(limit)

    def changed(self) -> dict[str, Any]:
        """The settings that are not at their defaults."""
        defaults = msgspec.to_builtins(Settings())
        return {name: value for name, value in msgspec.to_builtins(self).items() if value != defaults[name]}


def count_or_share(amount: float) -> int | float:
    return float(amount) if amount < 1 else int(amount)


_ADDED_TO = "ignore", "exclude", "limits"  # lists that an option extends, where it replaces any other
_LISTS = *_ADDED_TO, "only", "inputs", "angles", "shifts", "event_columns", "event_kinds"
Config = str | os.PathLike[str] | Settings | None


def settings_from(
    config: Config, given: Mapping[str, Any], kept: Mapping[str, Any] | None = None
) -> Settings:
    """Options or keywords, over a train.yaml if there is one, over the settings `kept` from a model."""
    fields = _overlaid(msgspec.to_builtins(kept or {}), stated(config, given))
    try:
        return msgspec.convert(fields, Settings)
    except msgspec.ValidationError as error:
        raise InputError(f"{error}; see the settings in docs/training.md") from None


def stated(config: Config, given: Mapping[str, Any]) -> dict[str, Any]:
    """Only the settings that the user stated. An option or keyword that is None was not given."""
    _refuse_retired(given, "")
    options = {name: _plain(name, value) for name, value in given.items() if value is not None}
    if isinstance(config, Settings):
        return _overlaid(config.changed(), options)
    return _overlaid(_read(Path(config)) if config else {}, options)


def _refuse_retired(names: Iterable[str], place: str) -> None:
    if retired := [name for name in names if name in _RETIRED]:
        raise InputError(f"{place}{retired[0]} has no effect: remove it. To average over time, set period")


def _read(path: Path) -> dict[str, Any]:
    try:
        fields = msgspec.to_builtins(load_yaml(path, Settings))
    except InputError as error:
        _refuse_retired(re.findall(r"unknown \w+ \W(\w+)", str(error)), f"{path}: ")
        raise
    for name in "events", "previous":
        if fields[name]:
            fields[name] = str(path.parent / fields[name])
    # A key that is written at its default still overrules the previous model's.
    written = yaml.load(path.read_bytes(), yaml.BaseLoader) or {}
    return {name: value for name, value in fields.items() if name in written}


def _plain(name: str, value: Any) -> Any:
    """An option or a keyword in the form that `Settings` has."""
    if name in ("period", "settle"):
        return seconds(str(value))
    if name == "false_alarm_budget":
        return share(str(value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, str) and name in _LISTS:
        value = [value]
    if name == "shifts":
        pairs = value.items() if isinstance(value, Mapping) else map(_shift_pair, value)
        return {sensor: shift_size(str(size)) for sensor, size in pairs}
    return value


def _shift_pair(text: str) -> tuple[str, str]:
    sensor, _, size = text.rpartition("=")
    if not sensor:
        raise InputError(f"{text!r} is not a shift: write the sensor and the size, like vib=0.3")
    return sensor.strip(), size


def _overlaid(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    fields = {**under, **over}
    for name in under.keys() & over.keys():
        if name in _ADDED_TO:
            fields[name] = [*(each for each in under[name] if each not in over[name]), *over[name]]
        elif name in ("shifts", "hold", "mode_names"):
            fields[name] = {**under[name], **over[name]}
    superseded = set()
    if over.keys() & {"width", "sigma"}:
        superseded = {"width", "sigma"}
    if "kernel" in under and fields["kernel"] != under["kernel"]:
        superseded = {"width", "sigma", "degree", "coef0", "method"}
    for name in superseded - over.keys():
        fields.pop(name, None)
    return fields
