"""`kpcamon-agent files`: the unit, example configs, alert rules and dashboard that come with the package."""

import argparse
import sys
from pathlib import Path

from kpcamon_agent.atomic import replacing
from kpcamon_agent.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="print this file; without it, list them all")
    parser.add_argument("-o", "--output", type=Path, metavar="FOLDER", help="write them into this folder")


def run(args: argparse.Namespace) -> int:
    files = shipped()
    if args.name:
        name = _full_name(args.name, list(files))
        files = {name: files[name]}
    if args.output:
        _write(files, args.output)
    elif args.name:
        sys.stdout.buffer.write(files[name].read_bytes())
    else:
        print(*files, sep="\n")
    return 0


def shipped() -> dict[str, Path]:
    """Each file by its path in the repository. An editable install reads the checkout itself."""
    package = Path(__file__).parents[1]
    root = package / "shipped" if (package / "shipped").is_dir() else package.parents[1]
    paths = (path for folder in ("configs", "systemd") for path in sorted((root / folder).rglob("*")))
    return {path.relative_to(root).as_posix(): path for path in paths if path.is_file()}


def _full_name(name: str, known: list[str]) -> str:
    """The end of a path is enough where it fits only one."""
    fits = [full for full in known if f"/{full}".endswith(f"/{name}")]
    if not fits:
        raise InputError(f"no shipped file is called {name}; `kpcamon-agent files` lists them")
    if len(fits) > 1:
        raise InputError(f"{name} could be {' or '.join(fits)}; give more of the path")
    return fits[0]


def _write(files: dict[str, Path], folder: Path) -> None:
    """These files are there to be edited, so none is written if that would undo an edit."""
    contents = {folder / name: path.read_bytes() for name, path in files.items()}
    for target, content in contents.items():
        if target.exists() and target.read_bytes() != content:
            raise InputError(f"{target} differs from the shipped file; move it away or name another folder")
    for target, content in contents.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        with replacing(target) as stream:
            stream.write(content)
        print(target)
