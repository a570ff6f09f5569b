"""A static analyzer for PyTorch autograd hazards.

The public API is the names in `__all__`, and those of `inplace_lint.trace`. Other submodules are internal.

PYTEST_DONT_REWRITE: pytest would warn of a plugin's package that is imported before it starts.
"""

import importlib

from inplace_lint.version import VERSION as __version__

TYPE_CHECKING = False  # under `python -m`, importing `typing` here would find a `typing.py` in the checked folder

if TYPE_CHECKING:
    from inplace_lint.api import check, check_source
    from inplace_lint.findings import Edit, FileError, Finding, Fix, Location, Related, Verdict
    from inplace_lint.workflow.result import Result
    from inplace_lint.workflow.usage import UsageError

__all__ = [
    "Edit",
    "FileError",
    "Finding",
    "Fix",
    "Location",
    "Related",
    "Result",
    "UsageError",
    "Verdict",
    "__version__",
    "check",
    "check_source",
]

# Names load on first use, so that each command and worker process imports only the stages that it runs.
_MODULES = {
    **dict.fromkeys(("check", "check_source"), "api"),
    **dict.fromkeys(("Edit", "FileError", "Finding", "Fix", "Location", "Related", "Verdict"), "findings"),
    "Result": "workflow.result",
    "UsageError": "workflow.usage",
}


def load_ipython_extension(shell: object) -> None:
    """`%load_ext inplace_lint`"""
    from inplace_lint.trace.extension import load

    load(shell)


def unload_ipython_extension(shell: object) -> None:
    from inplace_lint.trace.extension import unload

    unload()


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "trace":
            return importlib.import_module(f"{__name__}.trace")
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
