"""Programs and data that some tests need, and that a developer's machine may lack."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def program(name):
    found = shutil.which(name, path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    if not found:
        pytest.skip(f"{name} is not installed")
    return found


def public_data(name):
    from benchmarks.datasets import FOLDER  # only here, since the 32-bit Python has no Polars

    folder = FOLDER / name
    if not folder.is_dir():
        pytest.skip(f"the public data set {name} is not under KPCAMON_DATA; see docs/detection.md")
    return folder
