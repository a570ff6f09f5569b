"""`%load_ext inplace_lint` on a real kernel, and `inplace-lint run` on a notebook."""

import json
import re

import pytest
from jupyter_client.manager import start_new_kernel

SAVE = "import torch\nh = torch.ones(2, requires_grad=True).exp()"


def test_the_extension_on_a_kernel(tmp_path, monkeypatch):
    for variable in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(variable, str(tmp_path))
    monkeypatch.setenv("NO_COLOR", "1")
    manager, client = start_new_kernel(cwd=tmp_path)

    def run(cell):
        messages = []
        client.execute_interactive(cell, output_hook=messages.append, timeout=120, stop_on_error=False)
        contents = (message["content"] for message in messages if message["msg_type"] in ("stream", "error"))
        return "".join(each.get("text") or "\n".join(each["traceback"]) for each in contents)

    try:
        assert run("%load_ext inplace_lint\nimport sys; print('torch' in sys.modules)") == "False\n"
        run(SAVE)
        assert run("\n\nh += 1") == ""
        for count in (4, 5):  # a cell that is run again is told again
            error, _, finding = run("h.sum().backward()").partition("error[IPL101]")
            assert "modified by an inplace operation" in error
            assert "inplace_lint" not in error
            assert "--> Cell In[3]:3:1\n3 | h += 1" in finding
            assert "Cell In[2]:2:5" in finding
            assert f"Cell In[{count}]:1:1" in finding
        assert "--> Cell In[6]:4:1\n" in run(f"%%time\n{SAVE}\nh += 1\nh.sum().backward()")
        setup = "w = torch.ones(2, requires_grad=True); optimizer = torch.optim.SGD([w], lr=0)"
        steps = "for _ in range(3):\n    optimizer.zero_grad(); w.sum().backward(); optimizer.step()"
        assert run(setup) == ""
        assert re.search(r"IPL603.*0 of 1 weight is training\n  w .* Cell In\[7\]:1", run(steps), re.DOTALL)
        assert run(steps) == ""
        assert run(f"{setup.replace('lr=0', 'lr=1')}\n{steps}").startswith("inplace-lint: 3 steps, 1 optimizer; 1 of 1")
        run("%unload_ext inplace_lint")
        after = run(f"{SAVE}\nh += 1\nh.sum().backward()")
        assert "modified by an inplace operation" in after
        assert "IPL101" not in after
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


@pytest.fixture
def run_notebook(run_command, tmp_path):
    def run(cells, *flags):
        listed = [{"cell_type": "markdown", "source": "# Title"}]
        listed += [{"cell_type": "code", "source": cell} for cell in cells]
        (tmp_path / "work").mkdir()
        (tmp_path / "work/helper.py").write_text("NAME = 'beside the notebook'\n")
        (tmp_path / "work/a.ipynb").write_text(json.dumps({"cells": listed}))
        return run_command(*flags, "work/a.ipynb", env={"IPYTHONDIR": str(tmp_path)})

    return run


def test_a_notebook_runs_up_to_its_first_error(run_notebook, tmp_path):
    first = "%load_ext inplace_lint\nimport helper\nprint(helper.NAME)"
    cells = [first, SAVE, "\nh += 1", "%%time\nh.sum().backward()", "print('went on')"]
    done = run_notebook(cells, "--output-format=json", "-o", "out.json")
    assert done.returncode == 1
    assert "beside the notebook" in done.stdout
    assert "went on" not in done.stdout
    assert "modified by an inplace operation" in done.stderr
    (finding,) = json.loads((tmp_path / "out.json").read_text())["findings"]
    places = [(each["path"], each["cell"], each["line"]) for each in (finding, *finding["related"])]
    assert places[:3] == [("work/a.ipynb", 4, 2), ("work/a.ipynb", 3, 2), ("work/a.ipynb", 5, 2)]


def test_a_comment_in_a_cell_accepts_a_silent_write(run_notebook):
    done = run_notebook([SAVE, "h.data += 1  # inplace-lint: ignore[IPL301]", "h.sum().backward()"], "--fail-on=error")
    assert (done.returncode, "IPL" in done.stderr) == (0, False)


def test_a_notebook_can_exit(run_notebook):
    done = run_notebook(["raise SystemExit(3)", "print('went on')"])
    assert (done.returncode, done.stdout) == (3, "")


def test_steps_ends_a_notebook(run_notebook):
    cell = "optimizer = torch.optim.SGD([torch.ones(1)])\nwhile True: optimizer.step()"
    done = run_notebook([SAVE, cell, "print('went on')"], "--steps=2")
    assert (done.returncode, done.stdout) == (0, "")
    assert done.stderr.startswith("inplace-lint: 2 steps")


def test_a_broken_notebook_is_refused(run_command, tmp_path):
    (tmp_path / "a.ipynb").write_text("{")
    done = run_command("a.ipynb")
    assert done.returncode == 2
    assert "a.ipynb: not a valid notebook" in done.stderr
