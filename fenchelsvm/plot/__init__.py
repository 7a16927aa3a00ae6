"""Pictures of models, losses and runs. They need matplotlib, the extra `[plot]`.

Each function draws on `ax`, or on a new figure, and returns the axes.
"""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError(
        "fenchelsvm.plot needs matplotlib, which is the extra fenchelsvm[plot]; "
        "install it with: pip install matplotlib"
    ) from error

from fenchelsvm.plot.functions import loss
from fenchelsvm.plot.history import convergence
from fenchelsvm.plot.paths import path
from fenchelsvm.plot.regions import boundary
from fenchelsvm.plot.search import tuning
from fenchelsvm.plot.tube import regression

__all__ = ["boundary", "convergence", "loss", "path", "regression", "tuning"]
