"""The check-up on the real libraries. Slow, and it needs transformers and peft: set INPLACE_LINT_LIBRARIES=1."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

FOLDER = Path(__file__).parents[2] / "fixtures/training"
RANKS = min(torch.cuda.device_count() or 2, 2)  # the programs use CUDA if it is there, and NCCL needs a GPU for each
TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={RANKS}"]

pytestmark = pytest.mark.skipif("INPLACE_LINT_LIBRARIES" not in os.environ, reason="set INPLACE_LINT_LIBRARIES=1")


@pytest.mark.parametrize(
    ("program", "trained", "frozen"),
    [
        ("sharded.py ddp", 6, 2),
        ("sharded.py fsdp", 6, 2),
        ("with_lightning.py", 4, 2),
        ("with_lightning.py ddp", 4, 2),
        ("with_lora.py", 28, 21),
        ("with_lora.py reentrant", 28, 21),
        ("compiled.py", 14, 0),
        ("compiled.py step", 14, 0),
    ],
)
def test_the_result_is_unchanged_the_tree_is_true_and_a_fault_is_named(tmp_path, program, trained, frozen):
    def run(*words):
        launcher = TORCHRUN if program.startswith("sharded") else []
        done = subprocess.run([sys.executable, *launcher, *words], cwd=FOLDER, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return re.findall("result .+", done.stdout)

    def traced(*words):
        result = run("-m", "inplace_lint", "run", "--output-format=json", "-o", tmp_path / "out.json", *words)
        return result, json.loads((tmp_path / "out.json").read_text())

    result, report = traced(*program.split())
    assert len(result) == 1
    assert (result, report["findings"], report["errors"]) == (run(*program.split()), [], [])
    states = sorted(weight["state"] for weight in report["training"]["weights"])
    assert (report["training"]["steps"], states) == (6, ["frozen"] * frozen + ["training"] * trained)

    result, report = traced("--steps=5", *program.split(), "--fault")
    (finding,) = report["findings"]
    line = (FOLDER / finding["path"]).read_text().splitlines()[finding["line"] - 1]
    assert (result, report["training"]["steps"], line.partition("# expect: ")[2]) == ([], 5, finding["code"])
