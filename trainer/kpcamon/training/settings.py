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
from kpcamon_agent.core.kpca.windows import Window
from kpcamon_agent.errors import InputError

Positive = Annotated[float, Meta(gt=0)]


def share(text: str) -> float:
    """`0.1%` or `0.001`."""
    try:
        number = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        number = 0.0
    if not 0 < number <= 0.2:
        raise InputError(f"{text!r} is not a share above 0 and up to 20%: write it like 0.1% or 0.001")
    return number


def condition(text: str) -> tuple[str, bool, float]:
    """`speed < 100` as the sensor, whether it is `<`, and the value."""
    parts = re.fullmatch(r"\s*(.*\S)\s*([<>])\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*", text)
    if not parts:
        raise InputError(
            f"off_when {text!r} is not a condition: write it like 'speed < 100' or 'stopped > 0.5'"
        )
    return parts[1], parts[2] == "<", float(parts[3])


class Settings(Layout, kw_only=True, forbid_unknown_fields=True):
    false_alarm_budget: Annotated[float, parsed_by(share)] = 0.001
    off_when: str | None = None
    exclude: list[str] = msgspec.field(default_factory=list)
    hold: dict[str, Duration] = msgspec.field(default_factory=dict)
    seed: Annotated[int, Meta(ge=0)] = 0
    clean: bool = True

    kernel: Literal["rbf", "linear", "polynomial", "sigmoid"] = "rbf"
    width: Positive | None = None  # σ over the median distance
    sigma: Positive | None = None
    degree: Annotated[int, Meta(ge=1, le=10)] = 3
    coef0: float = 1.0
    components: Positive | None = None  # under 1, a share of the variance
    whiten: bool | None = None
    pca: Positive | None = None  # linear components before the kernel; under 1, a share of the variance
    lags: Annotated[int, Meta(ge=0, le=50)] | None = None
    window: Window | None = None
    method: Literal["auto", "exact", "nystroem", "random_features"] = "auto"
    anchors: Annotated[int, Meta(ge=2, le=4096)] = 512
    regions: Annotated[int, Meta(ge=1, le=256)] | None = None
    smoothing: Annotated[float, Meta(gt=0, le=1)] | None = None
    alarm: AlarmRule = msgspec.field(default_factory=AlarmRule)

    regressor: Literal["ridge", "pls", "svr"] | None = None
    mode_names: dict[str, str] = msgspec.field(default_factory=dict)

    @property
    def least_window(self) -> Window:
        return self.window or Window(1 + (self.lags or 0))

    def __post_init__(self) -> None:
        for one, other in ("width", "sigma"), ("lags", "window"):
            if getattr(self, one) is not None and getattr(self, other) is not None:
                raise InputError(f"{one} and {other} set the same thing: give one of them")
        if self.method == "random_features" and self.kernel != "rbf":
            raise InputError("random_features needs the rbf kernel: choose another method or kernel")
        if self.period is not None and self.period < 0.001:
            raise InputError("the period must be 1ms or more: send faster signals as waveforms")
        if self.off_when:
            condition(self.off_when)


def count_or_share(amount: float) -> int | float:
    return float(amount) if amount < 1 else int(amount)


def settings_from(config: str | os.PathLike[str] | Settings | None, given: Mapping[str, Any]) -> Settings:
    """A train.yaml, if there is one, under options or keywords. Those that are None were not given."""
    if not isinstance(config, Settings):
        config = load_yaml(Path(config), Settings) if config else Settings()
    parsers = {"period": seconds, "false_alarm_budget": share}
    fields = msgspec.to_builtins(config)
    for name, value in given.items():
        if value is None:
            continue
        if name in parsers:
            value = parsers[name](str(value))
        elif name in ("ignore", "exclude"):
            value = [*fields[name], *([value] if isinstance(value, str) else value)]
        fields[name] = value
    try:
        return msgspec.convert(fields, Settings)
    except msgspec.ValidationError as error:
        raise InputError(f"{error}; see the settings in docs/training.md") from None
