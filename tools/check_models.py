"""Run the scenarios of `fixtures/libraries` under the real libraries, which CI does not install.

    pip install transformers peft torch-geometric hydra-core mmengine trl deepspeed megatron-core  # beside `dev`
    python tools/check_models.py [NAME...]

The tests require the linter to report the marked lines of those files. This checks that the marks are true.
"""

from __future__ import annotations

import importlib
import re
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

from accelerate.state import AcceleratorState

SCENARIOS = Path(__file__).parents[1] / "fixtures" / "libraries"
AUTOGRAD_ERROR = re.compile("modified by an inplace operation|a second time|leaf Variable|[Ii]nference tensor")


def disagreement(name: str, scenario: Callable[[], object]) -> str:
    AcceleratorState._reset_state(reset_partial_state=True)  # it keeps the first precision that it was given
    try:
        scenario()
    except Exception as error:
        return "" if name.startswith("raises_") and AUTOGRAD_ERROR.search(str(error)) else repr(error)[:300]
    return "it runs" if name.startswith("raises_") else ""


def main(names: list[str]) -> int:
    warnings.simplefilter("ignore")
    sys.path.insert(0, str(SCENARIOS.parent))  # PyG looks a layer's module up by name
    outcomes = {}
    for path in [SCENARIOS / f"{name}.py" for name in names] or sorted(SCENARIOS.glob("*.py")):
        for name, scenario in vars(importlib.import_module(f"libraries.{path.stem}")).items():
            if name.startswith(("raises_", "safe_")):
                outcomes[f"{path.stem}.{name}"] = disagreement(name, scenario)
    wrong = {name: why for name, why in outcomes.items() if why}
    for name, why in wrong.items():
        print(f"{name}: {why}")
    print(f"{len(outcomes) - len(wrong)} of {len(outcomes)} scenarios behave as named")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
