"""Each structured recipe beats the plain SVM at its own aim, and is on the page."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import fenchelsvm as fs

ROOT = Path(__file__).resolve().parents[1]
USES = runpy.run_path(str(ROOT / "examples" / "gallery.py"))["USES"]


@pytest.mark.parametrize("use", USES, ids=lambda use: use.__name__)
def test_a_variant_wins_at_its_own_aim(use):
    plain, variant, *_ = np.mean([use(seed) for seed in range(4)], axis=0)
    assert variant < plain
    dual = str(fs.dualize(USES[use])).partition("\noptimality")[0]
    assert dual in (ROOT / "docs" / "declaring" / "gallery.md").read_text("utf-8"), (
        "run docs/declaring/gallery.py"
    )
