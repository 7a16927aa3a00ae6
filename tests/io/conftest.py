import pytest


@pytest.fixture
def write(tmp_path):
    """Writes text, with its line ends as they are, or bytes; returns the path."""

    def write(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write
