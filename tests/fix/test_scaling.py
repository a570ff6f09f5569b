"""Ten times the findings of one entry point cost at most twelve times the work in remedies, witnesses and edits.

Work is counted in lines run, which unlike time is the same on every machine.
"""

import os
import sys
import threading
from collections import Counter
from pathlib import Path

import inplace_lint

PACKAGE = Path(inplace_lint.__file__).parent
PARTS = ("fix", "rules/ways_out", "slicing")
FEW = int(os.environ.get("INPLACE_LINT_FEW_FINDINGS", "5"))
PRELUDE = (
    "import torch\nfrom torch import nn\nw = torch.rand(4, 4, requires_grad=True)\ndef same(t):\n    return t * 1\n"
)
HAZARDS = (
    "h = same(w).exp()\nh += w\nh.sum().backward()\n",
    "h = w.exp()\nkept = h\nh.add_(1)\nkept.sum().backward()\n",
    "net = nn.Sequential(nn.Tanh(), nn.ReLU(True))\nnet(w).sum().backward()\n",
    "leaf = torch.ones(4, requires_grad=True)\nleaf.mul_(2)\n",
    "state = torch.zeros(4, 4)\nfor _ in range(2):\n    state = (state + w).tanh()\n    state.sum().backward()\n",
)


def lines_run(folder, copies):
    folder.mkdir()
    (folder / "pyproject.toml").write_text("")
    (folder / "main.py").write_text(PRELUDE + "".join(HAZARDS) * copies)
    counts, places = (
        Counter(),
        {str(path): part for part in PARTS for path in (PACKAGE / part).rglob("*.py")},
    )

    def count(frame, event, _):
        if (part := places.get(frame.f_code.co_filename)) is None:
            return None
        counts[part] += 1
        return count

    previous = sys.gettrace()
    sys.settrace(count)
    threading.settrace(count)  # the analysis runs in a thread with a deep stack
    try:
        result = inplace_lint.check(folder, verify=False, cache=False)
    finally:
        sys.settrace(previous)
        threading.settrace(previous)
    assert sum(finding.fix is not None for finding in result.findings) == len(HAZARDS) * copies
    return counts


def test_the_work_is_linear_in_the_findings(tmp_path):
    few, many = (lines_run(tmp_path.resolve() / str(copies), copies) for copies in (FEW, 10 * FEW))
    print(dict(few), dict(many))
    assert all(0 < many[part] <= 12 * few[part] for part in PARTS)
