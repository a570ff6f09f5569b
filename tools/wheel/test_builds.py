"""The compiled build, unpacked in the folder `COMPILED`, does just what the pure one does. `make wheel` runs this."""

import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
COMPILED = Path(os.environ["COMPILED"]).resolve()
CHECK = """
import json, inplace_lint
result = inplace_lint.check(".", select=["ALL"], isolated=True, verify=False, cache=False, read_packages=False)
print(json.dumps([result.statistics.steps, *map(repr, (*result.findings, *result.gaps, *result.errors))]))
"""


def output(build, folder, *arguments):
    environment = {**os.environ, "PYTHONPATH": str(build)}
    return subprocess.check_output([sys.executable, *arguments], cwd=folder, env=environment, text=True)


def test_each_build_says_which_it_is(tmp_path):
    assert output(COMPILED, tmp_path, "-m", "inplace_lint", "--version").endswith(" (compiled)\n")
    assert output(ROOT, tmp_path, "-m", "inplace_lint", "--version").endswith(" (pure Python)\n")


@pytest.mark.parametrize("name", ["fixtures", "accelerate", "lightning"])
def test_findings_and_steps_are_the_same(tmp_path, name):
    source = ROOT / name if name == "fixtures" else Path(find_spec(name).origin).parent
    shutil.copytree(source, tmp_path / name)
    pure, compiled = (json.loads(output(build, tmp_path, "-c", CHECK)) for build in (ROOT, COMPILED))
    assert pure[0] > 10_000
    assert compiled == pure


def test_a_value_that_holds_itself_does_not_crash_the_process(tmp_path):
    (tmp_path / "main.py").write_text(
        "import copy, torch\nloop = [torch.rand(1, requires_grad=True)]\nloop.append(loop)\n"
        "table = {'self': loop}\nloop.append(table)\n"
        "print(copy.deepcopy(loop) == loop, str(table), sorted(loop), torch.tensor(loop), torch.cat(loop))\n"
    )
    pure, compiled = (json.loads(output(build, tmp_path, "-c", CHECK))[1:] for build in (ROOT, COMPILED))
    assert compiled == pure
