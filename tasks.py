"""Set up a virtual environment in .venv, if need be, and run a task in it. Needs only Python 3.15+.

python tasks.py demo [OPTION]...   run the built-in demo, and print where its report is
python tasks.py test [OPTION]...   run the tests
python tasks.py lint               run ruff, mypy and import-linter
python tasks.py wheel [SOURCE]     build a wheel in dist/, install it or SOURCE afresh, and run its demo
"""

import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
SCRIPTS = "Scripts" if os.name == "nt" else "bin"
MIN_PYTHON = (3, 15)
PIP = ("python", "-m", "pip", "--quiet", "--disable-pip-version-check")

# What each task needs installed, and its commands. Options go to the last command. Tests start many
# processes, which would each compile the source if PYTHONDONTWRITEBYTECODE is set.
TASKS = {
    "demo": (".", ["dispatchlab run demo"]),
    "test": (
        ".[dev]",
        ["python -m compileall -q dispatchlab", "pytest -n auto --maxprocesses=4 --dist=worksteal"],
    ),
    "lint": (".[dev]", ["ruff check .", "ruff format --check .", "mypy", "lint-imports"]),
}


def call(program: str, *arguments: str, environment: Path = ENVIRONMENT, directory: Path = ROOT) -> None:
    """Run `program` of `environment` with `arguments` in `directory`, and exit if it fails."""
    if status := subprocess.call([environment / SCRIPTS / program, *arguments], cwd=directory):
        sys.exit(status)


def is_environment_reusable() -> bool:
    """Return True if ENVIRONMENT has pip, and an interpreter of the same Python release as this one."""
    code = "import sys, pip; print(sys.implementation.cache_tag, end='')"
    try:
        process = subprocess.run(
            [ENVIRONMENT / SCRIPTS / "python", "-c", code], capture_output=True, text=True
        )
    except OSError:
        return False
    return process.stdout == sys.implementation.cache_tag


def install(target: str) -> None:
    """Install `target` once for each state of pyproject.toml, so that later calls need no network."""
    expected = (ROOT / "pyproject.toml").read_bytes()
    stamp = ENVIRONMENT / f"installed{target}"
    is_reusable = is_environment_reusable()
    if not (is_reusable and stamp.exists() and stamp.read_bytes() == expected):
        print(f"Installing dispatchlab in {ENVIRONMENT}. This takes a minute or two.", flush=True)
        if not is_reusable:
            venv.create(ENVIRONMENT, clear=True, with_pip=True, symlinks=os.name != "nt")
        call(*PIP, "install", "-e", target)
        stamp.write_bytes(expected)


def check_wheel(source: str = "") -> None:
    """Build a wheel, install it or `source`, and run its demo.

    It runs as a user's would: in an empty directory, with no extras, no cache, and a read-only install.
    """
    with tempfile.TemporaryDirectory() as temporary_directory:
        environment = Path(temporary_directory, "venv")
        work_directory = Path(temporary_directory, "work")
        work_directory.mkdir()
        venv.create(environment, with_pip=True)
        call(*PIP, "wheel", "--no-deps", "--wheel-dir", "dist", ".", environment=environment)
        wheel = max((ROOT / "dist").glob("*.whl"), key=lambda file: file.stat().st_mtime)
        call(*PIP, "install", source or str(wheel), environment=environment)
        installed = next(environment.rglob("dispatchlab/py.typed")).parent
        for path in (installed, *installed.rglob("*")):
            path.chmod(0o555)
        installed_paths = set(installed.rglob("*"))
        os.environ["DISPATCHLAB_CACHE"] = str(Path(temporary_directory, "cache"))
        call("dispatchlab", "run", "demo", environment=environment, directory=work_directory)
        if written := set(installed.rglob("*")) - installed_paths:  # Root ignores directory permissions.
            sys.exit(f"The demo wrote into its own install: {written.pop()}")
        if (installed.parent / "torch").exists() or not (
            work_directory / "results/demo/report.html"
        ).is_file():
            sys.exit("The wheel must install without torch, and its demo must write a report.")


def main(task: str = "", *options: str) -> None:
    """Run `task`, passing `options` to its last command."""
    if sys.version_info < MIN_PYTHON:
        required = ".".join(map(str, MIN_PYTHON))
        sys.exit(
            f"dispatchlab needs Python {required} or later, and this is Python {sys.version.split()[0]}. "
            f"Run: python{required} tasks.py {task}"
        )
    if task == "wheel":
        check_wheel(*options)
        return
    if task not in TASKS:
        sys.exit(__doc__)
    target, (*earlier_commands, last_command) = TASKS[task]
    install(target)
    for command in earlier_commands:
        call(*command.split())
    call(*last_command.split(), *options)


if __name__ == "__main__":
    main(*sys.argv[1:])
