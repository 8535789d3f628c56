"""Machines with the same sensors, and the model that one with too little history borrows from the others."""

from collections.abc import Mapping

from kpcamon.fleet.site.machines import Machine
from kpcamon.history import names
from kpcamon_agent.errors import InputError

_LITTLE = 0.25  # of the longest history among its sisters
_PLENTY = 180 * 86_400  # seconds: it has seen a warm and a cold season of its own
_MOST_LENDERS = 8


def families(machines: list[Machine]) -> list[list[Machine]]:
    """Each set of two or more sisters."""
    by_kind: dict[frozenset[str], list[Machine]] = {}
    for machine in machines:
        by_kind.setdefault(machine.kind, []).append(machine)
    return [family for family in by_kind.values() if len(family) > 1]


def lenders(machine: Machine, machines: list[Machine], lengths: Mapping[str, float]) -> list[Machine]:
    """The sisters that it borrows from, if any. `lengths` are the seconds of history, by asset."""
    asset = machine.asset
    sisters = {
        each.asset.name: each for each in machines if each is not machine and each.kind == machine.kind
    }
    if asset.borrow_from is not None:
        if strangers := [name for name in asset.borrow_from if name not in sisters]:
            close = names.suggestion(strangers, sisters) if sisters else "no other asset has its sensors"
            raise InputError(
                f"asset {asset.name!r}: borrow_from names {strangers[0]!r}, no sister of it; {close}"
            )
        return [sisters[name] for name in dict.fromkeys(asset.borrow_from)]
    longest_first = sorted(sisters, key=lambda name: -lengths[name])
    if not longest_first:
        return []
    enough = min(_LITTLE * lengths[longest_first[0]], _PLENTY)
    if lengths[asset.name] >= enough:
        return []
    return [sisters[name] for name in longest_first[:_MOST_LENDERS] if lengths[name] >= enough]
