import pytest

from burngen.cli import main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command in `tmp_path`, and check its exit status. Gives what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        result = main([str(word) for word in words])
        printed = capsys.readouterr()
        assert result == status, printed
        return printed

    return run
