import pytest
from workflow_support import Workspace


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty project, as the working directory."""
    root = tmp_path.resolve() / "project"
    root.mkdir()
    (root / "pyproject.toml").write_text("")
    monkeypatch.chdir(root)
    for name in ("NO_COLOR", "FORCE_COLOR", "GITHUB_WORKSPACE", "CI_PROJECT_DIR"):
        monkeypatch.delenv(name, raising=False)
    return Workspace(root)
