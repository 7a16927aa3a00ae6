import shlex

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from fenchelsvm.cli.app import app


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a command in this process and an empty folder, and checks its status."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
        assert result.exit_code == status, result.output
        assert "has a fault" not in result.output
        return result

    return run


@pytest.fixture
def plants(run):
    """plants.csv, in which `size` and `soil` decide the `kind` and the `price`."""
    rng = np.random.default_rng(0)
    size, soil = rng.uniform(100, 900, 90).round(1), rng.choice(["clay", "sand"], 90)
    table = pd.DataFrame(
        {
            "size": size,
            "soil": soil,
            "price": (1000 * size + 1e5 * (soil == "clay")).round(),
            "kind": np.where(size > 500, "Tree", np.where(soil == "clay", "ivy", "é")),
        }
    )
    table.loc[3, "soil"] = None
    table.to_csv("plants.csv", index=False)
    return table
