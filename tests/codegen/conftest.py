import pytest

from tests.codegen.project import Project


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty project folder, which is also the working directory."""
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)
