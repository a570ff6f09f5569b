"""Run a notebook's cells in order, in an IPython shell in this process, up to the first error."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from inplace_lint.findings import Location
from inplace_lint.sources.notebook import code_cells
from inplace_lint.sources.read import read_bytes, source_from_bytes
from inplace_lint.sources.source import SourceError
from inplace_lint.trace.cells import Cells
from inplace_lint.trace.extension import explain_failures
from inplace_lint.trace.program import put_first_on_path
from inplace_lint.trace.session import NonFiniteError, Session, StepsDone


class Notebook:
    """Raises `SourceError`."""

    def __init__(self, path: str) -> None:
        self._path = os.path.abspath(path)
        data = read_bytes(self._path)
        self._source = source_from_bytes(self._path, data)
        self._cells = dict(code_cells(data))
        if not self._cells:
            raise SourceError("the notebook has no Python cell to run")

    def run(self, session: Session, arguments: Sequence[str]) -> int:
        """As in Jupyter, the notebook's folder is the working directory."""
        shell = _shell()
        explain_failures(shell, session)
        cells = Cells(shell, lambda number: self._cells.get(number, ""))

        def in_the_file(compiled: Location) -> Location:
            at = cells.locate(compiled)
            return at if at.cell is None else replace(at, path=self._path)

        session.relocate = in_the_file
        session.keep(self._source)
        shell.events.register("pre_run_cell", lambda info: cells.note_start(info.raw_cell))
        sys.argv = [self._path, *arguments]
        os.chdir(os.path.dirname(self._path))
        put_first_on_path(os.getcwd(), always=True)
        for number, text in self._cells.items():
            shell.execution_count = number  # so that tracebacks and findings number the cells alike
            result = shell.run_cell(text, store_history=True)
            if isinstance(result.error_in_exec, (SystemExit, KeyboardInterrupt, StepsDone)):
                raise result.error_in_exec
            if not result.success:
                return 1
        return 0


def _shell() -> Any:
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    config = Config(HistoryManager={"enabled": False})
    shell: Any = InteractiveShell.instance(config=config, colors="neutral" if sys.stderr.isatty() else "nocolor")
    shell.enable_gui = lambda gui=None: None  # for `%matplotlib`: there is no event loop to run
    shell.extension_manager.loaded.add("inplace_lint")  # it would take the findings away from the report
    shell._showtraceback = lambda kind, error, lines: print(shell.InteractiveTB.stb2text(lines), file=sys.stderr)
    shell.set_custom_exc((NonFiniteError, StepsDone), lambda *_, **__: None)  # the report says more
    return shell
