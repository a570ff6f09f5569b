"""Two steps before one backward are one finding, and a comment or a baseline entry still answers for its own line."""

import json

import inplace_lint

SOURCE = """\
import torch
w, v = torch.rand(2, requires_grad=True), torch.rand(2, requires_grad=True)
first, second = torch.optim.SGD([w]), torch.optim.SGD([v])
loss = (w * v).sum()
(w + v).sum().backward()
first.step(){}
second.step(){}
loss.backward()
"""
IGNORE = "  # inplace-lint: ignore[IPL201]"


def findings(folder, *comments, **options):
    (folder / "pyproject.toml").write_text("")
    (folder / "main.py").write_text(SOURCE.format(*comments))
    return inplace_lint.check(folder, select=["IPL201"], verify=False, cache=False, **options).findings


def test_the_last_step_names_the_others(tmp_path):
    (finding,) = findings(tmp_path, "", "")
    assert finding.message.startswith("`first.step()` and `second.step()` change weights")
    assert finding.help.startswith("compute `loss` again after `second.step()`")
    assert [it.location.line for it in (finding, *finding.related) if getattr(it, "role", "write") == "write"] == [7, 6]


def test_comments_and_baselines_hide_the_lines_that_they_name(tmp_path):
    assert findings(tmp_path, IGNORE, IGNORE) == ()
    assert [finding.location.line for finding in findings(tmp_path, "", IGNORE)] == [6]
    entries = [
        {"path": "main.py", "code": "IPL201", "scope": "", "source": f"{it}.step()"} for it in ("first", "second")
    ]
    (tmp_path / "baseline.json").write_text(json.dumps({"version": 1, "findings": entries}))
    assert findings(tmp_path, "", "", baseline=tmp_path / "baseline.json") == ()


def test_ops_that_save_one_inference_tensor_are_one_finding(tmp_path):
    (tmp_path / "main.py").write_text(
        "import torch\n"
        "w = torch.rand(2, requires_grad=True)\n"
        "with torch.inference_mode():\n"
        "    table = torch.rand(2)\n"
        "first = w * table\n"
        "second = w / table\n"
    )
    findings = inplace_lint.check(tmp_path, isolated=True, verify=False, cache=False).findings
    assert [(it.code, it.location.line) for it in findings] == [("IPL105", 5)]


def test_a_carried_graph_names_each_attribute_that_keeps_it(tmp_path):
    (tmp_path / "pyproject.toml").write_text("")
    (tmp_path / "main.py").write_text(
        "import torch\n"
        "class Cache: pass\n"
        "w, cache = torch.rand(2, requires_grad=True), Cache()\n"
        "for step in range(2):\n"
        "    if step == 0:\n"
        "        cache.grid = w.exp()\n"
        "        cache.filter = w.tanh()\n"
        "        cache.offset = w + 1\n"
        "    (cache.grid + cache.filter + cache.offset).sum().backward()\n"
    )
    (finding,) = inplace_lint.check(tmp_path, verify=False, cache=False).findings
    assert sorted(place.line for place in finding.places) == [6, 7]
    for source in ("cache.grid = w.exp()", "cache.filter = w.tanh()"):
        entry = {"path": "main.py", "code": "IPL203", "scope": "", "source": source}
        (tmp_path / "baseline.json").write_text(json.dumps({"version": 1, "findings": [entry]}))
        assert not inplace_lint.check(tmp_path, verify=False, cache=False, baseline=tmp_path / "baseline.json").findings


def test_backwards_that_repeat_one_graph_are_one_finding(tmp_path):
    (tmp_path / "main.py").write_text(
        "import torch\n"
        "table = torch.rand(2, requires_grad=True).exp()\n"
        "scaled = input()\n"
        "for step in range(2):\n"
        "    if scaled:\n"
        "        (2 * table).sum().backward()\n"
        "    else:\n"
        "        table.sum().backward()\n"
    )
    findings = inplace_lint.check(tmp_path, isolated=True, verify=False, cache=False).findings
    assert [(it.code, it.location.line) for it in findings] == [("IPL204", 6)]
