"""`kpcamon report` on a folder: which readings are each machine's, and where its report goes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from msgspec import structs

from kpcamon.fleet.exports import exported_assets, owner_of
from kpcamon.history.export import read_export
from kpcamon.history.names import key
from kpcamon.reporting.condition import write_report
from kpcamon.reporting.page import Page, write
from kpcamon.reporting.site import SiteRow, site_page, site_row
from kpcamon.training.settings import Settings
from kpcamon.training.trained import load
from kpcamon_agent.errors import InputError
from kpcamon_agent.formats.export import LOG_FILE, MODEL_FILE


class _Machine(NamedTuple):
    name: str
    model: Path
    sources: Sequence[Any]
    log: str | None


def write_site_report(
    folder: Path, files: Sequence[Path], settings: Settings, output: Path, progress: Callable[[str], None]
) -> Page:
    """The machines' reports go in a folder beside `output`. One that fails does not stop the others."""
    progress("Reading the history")
    machines = _machines(folder, files, settings)
    reports = output.with_name(f"{output.stem}-machines")
    reports.mkdir(exist_ok=True)
    rows = []
    for number, (name, model, sources, log) in enumerate(machines, 1):
        progress(f"{name}: machine {number:,} of {len(machines):,}")
        path = reports / f"{name}.html"
        try:
            _, found = write_report(model, sources, structs.replace(settings, asset=name, events=log), path)
        except InputError as error:
            path.unlink(missing_ok=True)  # an earlier run's report would pass for this one's
            rows.append(SiteRow(name, "", str(error)))
            continue
        link = quote(f"{reports.name}/{path.name}", errors="surrogateescape")
        rows.append(site_row(name, link, found) if found else SiteRow(name, link, "no readings were given"))
    page = site_page(rows, folder.resolve().name)
    write(page, output)
    return page


def _machines(folder: Path, files: Sequence[Path], settings: Settings) -> list[_Machine]:
    models = {path.stem: path for path in sorted(folder.glob("*.onnx"))}
    if not files and any(folder.glob(f"*/{MODEL_FILE}")):
        return [
            _Machine(each.name, each.folder / MODEL_FILE, each.files(), str(each.folder / LOG_FILE))
            for each in exported_assets(folder, ())
        ]
    if not models:
        raise InputError(
            f"{folder} holds no .onnx model: give the folder that `kpcamon fleet` wrote or, with no FILE, "
            "the one that `kpcamon-agent export` wrote"
        )
    sources = _files_by_name(list(models), files) or _shared_export(models, files, settings)
    return [_Machine(name, path, sources[name], settings.events) for name, path in models.items()]


def _files_by_name(machines: list[str], files: Sequence[Path]) -> dict[str, list[Any]] | None:
    """Each machine's files, if every file is named after one."""
    owned: dict[str, list[Any]] = {name: [] for name in machines}
    for path in files:
        try:
            owned[owner_of(path, machines)].append(path)
        except InputError:
            return None
    return owned


def _shared_export(
    models: dict[str, Path], files: Sequence[Path], settings: Settings
) -> dict[str, list[Any]]:
    """The files, read once. Machines are told apart by the --run column, or else by their tags."""
    export = read_export(files, settings)
    if settings.run:
        runs = {name: [run for run in export.runs if key(run.name(False)) == key(name)] for name in models}
        return {name: [replace(export, runs=own)] if own else [] for name, own in runs.items()}
    tags = frozenset(map(key, export.tags))
    readers: dict[frozenset[str], str] = {}
    for name, path in models.items():
        own = _tags_read(path, tags)
        if own and readers.setdefault(own, name) != name:
            raise InputError(
                f"{export}: cannot tell the readings of {readers[own]} from those of {name}; give a file "
                "named after each machine, or name the column that holds the machine with --run"
            )
    return {name: [export] for name in models}


def _tags_read(path: Path, tags: frozenset[str]) -> frozenset[str]:
    try:
        model = load(path)
    except InputError:  # its row will say so
        return frozenset()
    renamed = tags.intersection(map(key, model.summary.settings.get("rename", ())))
    return renamed or tags.intersection(map(key, model.sensors))
