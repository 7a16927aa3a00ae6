"""Run this to redraw the manual's pictures, which the examples of plots.md save."""

import re
from contextlib import chdir
from pathlib import Path

import matplotlib
from PIL import Image

FOLDER = Path(__file__).resolve().parent

if __name__ == "__main__":
    matplotlib.use("Agg")
    matplotlib.rcParams["savefig.dpi"] = 110
    page = (FOLDER.parent / "using" / "plots.md").read_text("utf-8")
    with chdir(FOLDER):
        exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    for name in re.findall(r'savefig\("(.*?)"\)', page):
        picture = FOLDER / name  # with a palette it takes a third of the bytes
        colours = Image.open(picture).convert("RGB")
        colours.quantize(256, Image.Quantize.MAXCOVERAGE).save(picture, optimize=True)
