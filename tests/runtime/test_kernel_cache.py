"""A cached kernel is reused only while everything that was compiled into it is unchanged."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from dispatchlab import runtime

HEADER = "from typing import NamedTuple\nfrom dispatchlab.runtime.compiled import inline_kernel, kernel\n"
PROGRAM = """
from dispatchlab import inner, outer
print(outer.compute(inner.Pair(first=10, second=20)), len(outer.compute.stats.cache_hits))
"""


@pytest.fixture
def run_kernel(tmp_path):
    """Return a function that writes a package with a kernel, and returns its result and its cache hits."""
    package = tmp_path / "dispatchlab"
    shutil.copytree(Path(runtime.__file__).parent, package / "runtime")
    (package / "__init__.py").touch()
    (package / "middle.py").write_text("from .inner import get_offset\n")
    environment = os.environ | {"DISPATCHLAB_CACHE": str(tmp_path / "cache"), "PYTHONPATH": str(tmp_path)}

    def run(import_line, callee, offset=1, fields=("first", "second"), comment=""):
        (package / "constants.py").write_text(f"OFFSET = {offset}\n")
        (package / "inner.py").write_text(
            f"{HEADER}{comment}\nfrom .constants import OFFSET\n"
            f"Pair = NamedTuple('Pair', {[(name, 'int') for name in fields]})\n"
            "@inline_kernel\ndef get_offset(): return OFFSET\n"
        )
        (package / "outer.py").write_text(
            f"{HEADER}{import_line}\n@kernel\ndef compute(pair): return pair.first + {callee}()\n"
        )
        command = [sys.executable, "-B", "-c", PROGRAM]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).strip()

    return run


@pytest.mark.parametrize(
    ("import_line", "callee"),
    [
        ("from . import middle", "middle.get_offset"),
        ("lazy from dispatchlab.middle import get_offset", "get_offset"),
    ],
)
def test_kernel_is_recompiled_when_a_constant_of_a_reexported_callee_changes(run_kernel, import_line, callee):
    assert run_kernel(import_line, callee) == "11 0"
    assert run_kernel(import_line, callee, comment="# This changes no code.") == "11 1"
    assert run_kernel(import_line, callee, offset=2) == "12 0"


def test_kernel_is_recompiled_when_the_fields_of_an_argument_are_reordered(run_kernel):
    arguments = "from .inner import get_offset", "get_offset"
    assert run_kernel(*arguments) == "11 0"
    assert run_kernel(*arguments, fields=("second", "first")) == "11 0"
