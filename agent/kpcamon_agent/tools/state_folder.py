"""Find an agent's state from outside its service, whose environment a command does not have."""

import os
from pathlib import Path

from kpcamon_agent.config.schema import Config
from kpcamon_agent.errors import InputError
from kpcamon_agent.service.requests import agent_runs
from kpcamon_agent.service.store import folder_for

OF_THE_UNIT = Path("/var/lib/kpcamon")


def find_state(path: Path, config: Config) -> Path:
    """The folder of the agent that runs on this config, or else of the one that last did."""
    places = [folder_for(path, config.state_dir)]
    if not config.state_dir and not os.environ.get("STATE_DIRECTORY"):
        places.append(folder_for(path, OF_THE_UNIT))
    found = [place for place in places if os.access(place, os.R_OK | os.X_OK)]
    for place in found:
        with agent_runs(place) as runs:
            if runs:
                return place
    if not found:
        raise InputError(
            f"{path}: no state can be read in {' or '.join(map(str, places))}; "
            "give the path that the agent was started with, and use sudo if it is a service"
        )
    return max(found, key=lambda place: place.stat().st_mtime)
