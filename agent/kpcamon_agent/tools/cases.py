"""`kpcamon-agent cases`: list the alarms that the gateway has kept, and write out their readings."""

import argparse
import functools
import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from kpcamon_agent.atomic import replacing
from kpcamon_agent.config.schema import load_config
from kpcamon_agent.errors import InputError
from kpcamon_agent.formats.case_table import case_csv, iso
from kpcamon_agent.formats.cases import Case, CaseContent
from kpcamon_agent.formats.logbook import Logbook, Verdict
from kpcamon_agent.formats.recordings import folder_name
from kpcamon_agent.service.cases.book import read_cases
from kpcamon_agent.service.requests import Request, agent_runs, ask
from kpcamon_agent.service.store import model_path, read_logbook, state_path
from kpcamon_agent.throttle import log
from kpcamon_agent.tools.state_folder import find_state

DIGESTS = ".kpcamon-cases.json"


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
    logbook_of = functools.cache(functools.partial(_logbook, folder))
    output = OutputFolder(args.output) if args.output else None
    listed = []
    for number, content in read_cases(folder, args.asset):
        logbook = logbook_of(content.case.asset)
        facts = _facts(number, content, logbook)
        if (own := model_path(folder, content.case.asset, facts["model"])).exists():
            facts["model_file"] = str(own)
        if output:
            name = f"{folder_name(content.case.asset)}-{number}.csv"
            facts["file"] = str(output.path / name)
            facts["file_edited"] = not output.write(name, case_csv(content, logbook.standing_verdicts()))
        listed.append(facts)
    if output:
        output.finish()
    named = args.asset in (None, *(asset.name for asset in config.assets))
    if not (listed or named or state_path(folder, args.asset).exists()):
        raise InputError(
            f"{args.config}: nothing is saved of an asset {args.asset!r}; leave it out to list all"
        )
    print(json.dumps(listed, indent=2) if args.json else _table(listed))
    return 0


class OutputFolder:
    """A folder in which people edit what was written. It keeps each file's digest, to tell if they have."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._digests: dict[str, str] = {}
        with suppress(OSError, msgspec.MsgspecError):  # then every file that is there counts as edited
            self._digests = msgspec.json.decode((path / DIGESTS).read_bytes(), type=dict[str, str])

    def write(self, name: str, content: bytes) -> bool:
        """False if the file has been edited, and so was left alone."""
        file = self.path / name
        digest = hashlib.sha256(content).hexdigest()
        found = hashlib.sha256(file.read_bytes()).hexdigest() if file.exists() else None
        if found not in (None, digest, self._digests.get(name)):
            return False
        if found != digest:
            self.path.mkdir(parents=True, exist_ok=True)
            with replacing(file) as stream:
                stream.write(content)
        self._digests[name] = digest
        return True

    def finish(self) -> None:
        if self._digests:
            with replacing(self.path / DIGESTS) as stream:
                stream.write(msgspec.json.encode(self._digests))


def _logbook(folder: Path, asset: str) -> Logbook:
    try:
        return read_logbook(folder, asset)
    except InputError as error:
        log.warning("%s", error)
        return Logbook(asset=asset)


def _facts(number: int, content: CaseContent, logbook: Logbook) -> dict[str, Any]:
    case = content.case
    verdicts = [verdict for verdict in logbook.verdicts if verdict.case == number]
    accepted, undone = _accept_of(case, verdicts)
    if case.end is None:
        status = "open"
    elif accepted:
        status = "undone" if undone else "accepted"
    else:
        status = "cleared"
    return {
        "case": number,
        "asset": case.asset,
        "status": status,
        "start": iso(case.start),
        "end": None if case.end is None else iso(case.end),
        "severity": case.severity,
        "sensors": case.sensors,
        "fixed_limits": case.broken_limits,
        "model": next(iter(content.layouts), ""),  # that raised the alarm
        "steps": sum(each.count for each in content.steps),
        "steps_left_out": case.left_out,
        "accepted": accepted,
        "verdicts": [_verdict_facts(each) for each in logbook.standing_verdicts() if each.case == number],
    }


def _accept_of(case: Case, verdicts: list[Verdict]) -> tuple[dict[str, str] | None, bool]:
    """The accept that ended the case, and whether it was undone."""
    for verdict in verdicts:
        if made := verdict.accepted:
            facts = {"time": iso(verdict.said.time), "model": made.model_id, "change": made.change}
            return facts, verdict.withdrawn is not None
    if old := case.accepted:
        return {"time": iso(old.time), "model": old.model_id, "change": old.change}, old.undone
    return None, False


def _verdict_facts(verdict: Verdict) -> dict[str, str]:
    return {
        "verdict": verdict.kind,
        "name": verdict.name,
        "start": iso(verdict.start),
        "end": iso(verdict.end),
        "user": verdict.said.user,
        "time": iso(verdict.said.time),
        "note": verdict.said.note,
    }


def _table(listed: list[dict[str, Any]]) -> str:
    if not listed:
        return "No cases"
    rows = [["Case", "Asset", "From (UTC)", "To", "Status", "Verdict", "Severity", "Sensors"]]
    for facts in listed:
        verdict = ", ".join(each["verdict"] for each in facts["verdicts"]) or "waiting"
        times = _to_the_second(facts["start"]), _to_the_second(facts["end"] or "")
        severity = f"{facts['severity']:.1f}"
        sensors = ", ".join(facts["sensors"])
        rows.append([str(facts["case"]), facts["asset"], *times, facts["status"], verdict, severity, sensors])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    heading, *of_cases = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    lines = [heading]
    for line, facts in zip(of_cases, listed, strict=True):
        lines += [line, *(f"      {detail}" for detail in _details(facts))]
    return "\n".join(lines)


def _details(facts: dict[str, Any]) -> list[str]:
    lines = [f"broke the fixed limit {limit}" for limit in facts["fixed_limits"]]
    for verdict in facts["verdicts"]:
        line = f"{verdict['verdict']} ({verdict['name']})" if verdict["name"] else verdict["verdict"]
        line += f", said {verdict['user'] or 'someone'} at {_to_the_second(verdict['time'])}"
        lines.append(f"{line}: {verdict['note']}" if verdict["note"] else line)
    if facts["accepted"]:
        lines.append(f"{facts['status']}: {facts['accepted']['change']}")
    if facts["steps_left_out"]:
        lines.append(f"{facts['steps_left_out']:,} steps were not kept")
    if facts.get("file_edited"):
        lines.append(f"{facts['file']} has been edited, so it is left as it is; delete it to get a new one")
    elif "file" in facts:
        lines.append(facts["file"])
    if "file" in facts and "model_file" in facts:
        lines.append(f"scored by {facts['model_file']}")
    return lines


def _to_the_second(time: str) -> str:
    return time[:19].replace("T", " ")
