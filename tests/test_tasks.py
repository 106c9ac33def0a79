"""The task runner's Python version check and environment setup."""

import runpy
import sys
import venv
from pathlib import Path

import pytest

TASKS_PATH = Path(__file__).parents[1] / "tasks.py"


@pytest.fixture
def tasks(tmp_path):
    """The globals of tasks.py, with its environment in `tmp_path` and its commands recorded, not run."""
    namespace = runpy.run_path(str(TASKS_PATH))["main"].__globals__
    commands = []
    namespace.update(
        ENVIRONMENT=tmp_path / ".venv", commands=commands, call=lambda *command: commands.append(command)
    )
    return namespace


def test_older_python_is_rejected_with_required_version(tasks, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match=r"needs Python 3\.15 or later"):
        patch.setattr(sys, "version_info", (3, 11, 9))
        tasks["main"]("demo")
    assert not tasks["ENVIRONMENT"].exists()


def test_environment_of_another_python_is_rebuilt_once(tasks):
    environment = tasks["ENVIRONMENT"]
    venv.create(environment, symlinks=True)
    (environment / "installed.").write_bytes(TASKS_PATH.with_name("pyproject.toml").read_bytes())
    (environment / "stale-library").touch()
    interpreter = environment / "bin" / "python"
    interpreter.unlink()
    interpreter.write_text("#!/bin/sh\nprintf cpython-311\n")
    interpreter.chmod(0o755)

    tasks["install"](".")
    tasks["install"](".")

    assert not (environment / "stale-library").exists()
    assert len(tasks["commands"]) == 1
