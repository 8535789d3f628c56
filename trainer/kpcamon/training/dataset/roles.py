"""What each tag is for: a sensor to watch, an input, a setting or a counter; and whether it is an angle."""

import re

import numpy as np

from kpcamon.history.names import words_of
from kpcamon.training.dataset.gather import Steps
from kpcamon.training.dataset.survey import Survey, find_sensor
from kpcamon.training.settings import Settings
from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.residuals.behaviour import Role, wrapped
from kpcamon_agent.core.sensors import Sensor
from kpcamon_agent.errors import InputError

# A name counts only where it is plain, since a sensor that is taken for an input is no longer watched.
_INPUT = re.compile(
    r"\b(ambient|amb|weather|oat|wet ?bulb|set ?point|(outdoor|outside) (air|temp|humid)\w*)\b"
)
_ANGLE = re.compile(r"\b(direction|dir|angle|heading|azimuth|yaw)\b")
_SHORTEST_SETTING = 10  # steps for which a setting stands on average; a coarse sensor flickers


def find_roles(found: Survey, steps: Steps, settings: Settings) -> tuple[tuple[Role, ...], tuple[int, ...]]:
    """Each column's role, and the columns that are angles. A list in the settings replaces the guesses."""
    inputs, angles = (
        None if names is None else {find_sensor(name, found.sensors, key).name for name in names}
        for key, names in (("inputs", settings.inputs), ("angles", settings.angles))
    )
    roles: list[Role] = []
    wrapping = []
    for column, sensor in enumerate(each for each in found.sensors for _ in each.columns):
        values = steps.values[~steps.lost[:, column], column]
        name = words_of(sensor.name)
        plain = len(sensor.columns) == 1 and len(values) > 1
        if angles and sensor.name in angles and not plain:
            raise InputError(f"angles names {sensor.name!r}, which does not hold plain numbers")
        wraps = plain and (_is_angle(name, values) if angles is None else sensor.name in angles)
        given = is_named_as_input(sensor.name) if inputs is None else sensor.name in inputs
        given = given or sensor.name in settings.shared
        if sensor.name in found.counters and not (inputs and given):
            roles.append("counter")
        elif _is_setting(sensor, values):
            roles.append("setting")
        elif given:
            roles.append("input")
        elif wraps and np.ptp(unwrapped(values)) > 270:
            # An angle that goes all the way round is a direction, such as the wind's, and is not judged.
            roles.append("input")
        else:
            roles.append("sensor")
        if wraps:
            wrapping.append(column)
    if "sensor" not in roles and inputs is None:  # with nothing to watch, drop the guessed inputs
        roles = ["sensor" if role == "input" else role for role in roles]
    return tuple(roles), tuple(wrapping)


def is_named_as_input(name: str) -> bool:
    return bool(_INPUT.search(words_of(name)))


def unwrapped(degrees: Floats) -> Floats:
    """Within half a turn of their circular mean."""
    middle = np.angle(np.exp(1j * np.radians(degrees)).mean(), deg=True) % 360
    near: Floats = middle + wrapped(degrees - middle)
    return near


def _is_setting(sensor: Sensor, values: Floats) -> bool:
    if sensor.states or not len(values):
        return True
    low, high = values.min(), values.max()
    if ((values != low) & (values != high)).any():
        return False
    return bool((low, high) == (0, 1) or np.count_nonzero(np.diff(values)) * _SHORTEST_SETTING < len(values))


def _is_angle(name: str, values: Floats) -> bool:
    """By its name, or because it leaps from one end of a full turn to the other without resting there."""
    low, high = values.min(), values.max()
    if low < -180 or high > 360 or high - low > 360:
        return False
    if _ANGLE.search(name):
        return True
    moves = np.abs(np.diff(values))
    resting = ((values == low) | (values == high)).mean() > 0.05
    return bool(
        high - low > 350 and not resting and (moves > 300).sum() > max(1, (np.abs(moves - 180) < 30).sum())
    )
