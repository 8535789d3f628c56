"""`kpcamon-agent cases`: list the alarms that the gateway has kept, and write out their readings."""

import argparse
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from kpcamon_agent.atomic import replacing
from kpcamon_agent.config.schema import load_config
from kpcamon_agent.errors import InputError
from kpcamon_agent.formats.case_table import case_csv, iso
from kpcamon_agent.formats.cases import CaseContent
from kpcamon_agent.formats.recordings import folder_name
from kpcamon_agent.service.cases.book import read_cases
from kpcamon_agent.service.requests import Request, agent_runs, ask
from kpcamon_agent.service.store import model_path, state_path
from kpcamon_agent.tools.state_folder import find_state


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-c", "--config", type=Path, required=True, metavar="agent.yaml")
    parser.add_argument("asset", nargs="?", metavar="ASSET", help="only this asset's")
    parser.add_argument("--json", action="store_true", help="print the list as JSON")
    parser.add_argument("-o", "--output", type=Path, metavar="FOLDER", help="write a CSV file of each here")


def run(args: argparse.Namespace) -> int:
    config = load_config(args.config)
    folder = find_state(args.config, config)
    with agent_runs(folder) as runs, suppress(InputError, OSError):  # then what is on the disk will do
        if runs:
            ask(folder, Request("write cases"), patience=5)
    listed = []
    for number, content in read_cases(folder, args.asset):
        listed.append(_facts(number, content))
        if (own := model_path(folder, content.case.asset, listed[-1]["model"])).exists():
            listed[-1]["model_file"] = str(own)
        if args.output:
            path = args.output / f"{folder_name(content.case.asset)}-{number}.csv"
            args.output.mkdir(parents=True, exist_ok=True)
            with replacing(path) as stream:
                stream.write(case_csv(content))
            listed[-1]["file"] = str(path)
    named = args.asset in (None, *(asset.name for asset in config.assets))
    if not (listed or named or state_path(folder, args.asset).exists()):
        raise InputError(
            f"{args.config}: nothing is saved of an asset {args.asset!r}; leave it out to list all"
        )
    print(json.dumps(listed, indent=2) if args.json else _table(listed))
    return 0


def _facts(number: int, content: CaseContent) -> dict[str, Any]:
    case, accepted = content.case, content.case.accepted
    outcome = "cleared" if accepted is None else "undone" if accepted.undone else "accepted"
    return {
        "case": number,
        "asset": case.asset,
        "status": "open" if case.end is None else outcome,
        "start": iso(case.start),
        "end": None if case.end is None else iso(case.end),
        "severity": case.severity,
        "sensors": case.sensors,
        "model": next(iter(content.layouts), ""),  # that raised the alarm
        "steps": sum(each.count for each in content.steps),
        "steps_left_out": case.left_out,
        "accepted": accepted
        and {"time": iso(accepted.time), "model": accepted.model_id, "change": accepted.change},
    }


def _table(listed: list[dict[str, Any]]) -> str:
    rows, notes = [["Case", "Asset", "From (UTC)", "To", "Status", "Severity", "Sensors"]], [""]
    for each in listed:
        times = [(each[key] or "")[:19].replace("T", " ") for key in ("start", "end")]
        severity, sensors = f"{each['severity']:.1f}", ", ".join(each["sensors"])
        rows.append([str(each["case"]), each["asset"], *times, each["status"], severity, sensors])
        more = [
            each["accepted"] and f"accepted: {each['accepted']['change']}",
            each["steps_left_out"] and f"{each['steps_left_out']:,} steps were not kept",
            each.get("file"),
            "file" in each and "model_file" in each and f"scored by {each['model_file']}",
        ]
        notes.append("".join(f"\n      {line}" for line in more if line))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return "\n".join(map(str.__add__, lines, notes)) if listed else "No cases"
