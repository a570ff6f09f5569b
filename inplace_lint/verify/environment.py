"""Where the Python that replays would use finds its packages. None of them is imported."""

from __future__ import annotations

import ast
import os
import sys
from itertools import dropwhile

from inplace_lint.verify.interpreters import candidate_interpreters, named_interpreter
from inplace_lint.verify.options import VerifyError

_ANSWER_SECONDS = 20

# Run under `-S`, so that it can do Python's usual start-up itself. An editable install can put checked code within
# reach of a `.pth` file, or make it the `sitecustomize`, so only installed code is allowed to run.
_QUESTION = """
import sys
sys.path[:] = standard = [folder for folder in sys.path if folder]
import os, site

def refuse_other_code(event, arguments):
    if event == "exec":
        path = arguments[0].co_filename
        if not (path.startswith(("<", *standard)) or "-packages" + os.sep in path):
            raise ImportError(path)

if sys.version_info >= (3, 8):
    sys.addaudithook(refuse_other_code)
else:
    site.addpackage = site.execsitecustomize = site.execusercustomize = lambda *_: None
site.main()
print()
print("folders:", ascii([folder for folder in sys.path if folder not in standard]))
"""


def package_folders(python: str | None) -> tuple[str, ...]:
    """Those of the interpreter that is named, or else of the first that has torch, or else our own."""
    try:
        interpreters = [named_interpreter(python)] if python else candidate_interpreters()
    except VerifyError:
        return ()  # the verifier reports it
    shared = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    fallback: tuple[str, ...] = ()
    for interpreter in interpreters:
        folders = tuple(filter(os.path.isabs, dict.fromkeys([*shared, *_site_folders(interpreter)])))
        if torch_version_file(folders):
            return folders
        fallback = fallback or folders
    return fallback


def torch_version_file(folders: tuple[str, ...]) -> str | None:
    return next(filter(os.path.isfile, (os.path.join(folder, "torch", "version.py") for folder in folders)), None)


def _site_folders(interpreter: str) -> list[str]:
    if interpreter == sys.executable:  # before them come the working directory and the standard library
        return list(dropwhile(lambda folder: not folder.endswith("-packages"), sys.path))
    import subprocess

    # At the top of the file system, a version manager's shim finds no file of the checked project.
    top = os.path.abspath(os.sep)
    try:
        done = subprocess.run(
            [interpreter, "-S", "-c", _QUESTION],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            cwd=top,
            env={**os.environ, "PWD": top, "PYTHONPATH": ""},
            timeout=_ANSWER_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired):
        return []
    answers = (line for line in done.stdout.decode("ascii", "ignore").splitlines() if line.startswith("folders: ["))
    return next((ast.literal_eval(line.removeprefix("folders: ")) for line in answers), [])
