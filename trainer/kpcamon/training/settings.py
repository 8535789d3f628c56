"""train.yaml. Every setting is optional: what is not pinned here, the trainer chooses."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from kpcamon.history.layout import Layout
from kpcamon_agent.config.yamlfile import Duration, load_yaml, parsed_by, seconds
from kpcamon_agent.core.alarm import AlarmRule
from kpcamon_agent.errors import InputError

Positive = Annotated[float, Meta(gt=0)]
RETIRED = "degree", "coef0", "whiten", "pca", "lags", "window", "method", "regions"
_COMPARISON = re.compile(
    r"\s*(.*?\S)\s*([<>])\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)(?:\s+(and|or)\s|\s*$)", re.IGNORECASE
)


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
        groups += [[]] * (found[4].lower() == "or")
        rest = rest[found.end() :]
    raise InputError(
        f"off_when {text!r} is not a condition: write it like 'speed < 100' or 'speed < 100 and power < 5'"
    )


class Settings(Layout, kw_only=True, forbid_unknown_fields=True):
    false_alarm_budget: Annotated[float, parsed_by(share)] = 0.001
    off_when: str | None = None
    exclude: list[str] = msgspec.field(default_factory=list)
    events: str | None = None  # the maintenance log's path
    asset: str | None = None  # whose rows of it count, where the files do not say
    hold: dict[str, Duration] = msgspec.field(default_factory=dict)
    seed: Annotated[int, Meta(ge=0)] = 0
    clean: bool = True

    inputs: list[str] | None = None
    angles: list[str] | None = None
    settle: Duration | None = None

    kernel: Literal["rbf", "linear", "polynomial", "sigmoid"] = "rbf"
    width: Positive | None = None  # σ over the median distance
    sigma: Positive | None = None
    components: Positive | None = None  # under 1, a share of the variance
    anchors: Annotated[int, Meta(ge=2, le=4096)] | None = None
    smoothing: Annotated[float, Meta(gt=0, le=1)] | None = None
    alarm: AlarmRule = msgspec.field(default_factory=AlarmRule)

    regressor: Literal["ridge", "pls", "svr"] | None = None
    mode_names: dict[str, str] = msgspec.field(default_factory=dict)

    # A train.yaml that has these still trains, and the summary says that they do nothing.
    degree: int | None = None
    coef0: float | None = None
    whiten: bool | None = None
    pca: float | None = None
    lags: int | None = None
    window: dict[str, int | str | list[str]] | None = None
    method: str | None = None
    regions: int | None = None

    @property
    def retired(self) -> list[str]:
        given = [name for name in RETIRED if getattr(self, name) is not None]
        return given + [f"kernel: {self.kernel}"] * (self.kernel not in ("rbf", "linear"))

    def __post_init__(self) -> None:
        if self.width and self.sigma:
            raise InputError("width and sigma set the same thing: give one of them")
        if self.period is not None and self.period < 0.001:
            raise InputError("the period must be 1ms or more: send faster signals as waveforms")
        if self.off_when:
            condition(self.off_when)


def count_or_share(amount: float) -> int | float:
    return float(amount) if amount < 1 else int(amount)


def settings_from(config: str | os.PathLike[str] | Settings | None, given: Mapping[str, Any]) -> Settings:
    """A train.yaml, if there is one, under options or keywords. Those that are None were not given."""
    if not isinstance(config, Settings):
        folder, config = (
            Path(config or "").parent,
            load_yaml(Path(config), Settings) if config else Settings(),
        )
        config.events = config.events and str(folder / config.events)
    parsers = {"period": seconds, "settle": seconds, "false_alarm_budget": share}
    fields = msgspec.to_builtins(config)
    for name, value in given.items():
        if value is None:
            continue
        if name in parsers:
            value = parsers[name](str(value))
        elif isinstance(value, os.PathLike):
            value = os.fspath(value)
        elif name in ("ignore", "exclude"):
            value = [*fields[name], *([value] if isinstance(value, str) else value)]
        elif name in ("only", "inputs", "angles") and isinstance(value, str):
            value = [value]
        fields[name] = value
    try:
        return msgspec.convert(fields, Settings)
    except msgspec.ValidationError as error:
        raise InputError(f"{error}; see the settings in docs/training.md") from None
