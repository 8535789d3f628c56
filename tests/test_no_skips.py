"""The hooks in conftest.py, on a small suite of their own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

SUITE = """
import pytest
def test_in_the_body(): pytest.skip("no program")
@pytest.mark.skipif(True, reason="a mark")
def test_by_a_mark(): pass
def test_data(): pytest.skip("the public data set tep is not under KPCAMON_DATA")
"""


def test_only_the_public_data_may_be_missing(tmp_path):
    shutil.copy(Path(__file__).with_name("conftest.py"), tmp_path)
    (tmp_path / "test_some.py").write_text(SUITE)
    (tmp_path / "test_module.py").write_text("import pytest\npytest.importorskip('no_such_module')\n")
    command = [sys.executable, "-m", "pytest", "-q", "--continue-on-collection-errors"]
    environment = os.environ | {"KPCAMON_NO_SKIPS": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "1 failed, 1 skipped, 2 errors" in done.stdout
