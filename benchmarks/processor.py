"""The vector instructions that the entrants use. This must not import numpy."""

import ctypes
import os
import sys
from importlib.util import find_spec

from llvmlite import binding

NUMPY_AVX512 = (
    "X86_V4 AVX512F AVX512CD AVX512_SKX AVX512_CLX AVX512_CNL AVX512_ICL AVX512_SPR"
)
ONEDAL_DETECTION = "_Z22__daal_serv_cpu_detecti"  # it has no Python binding
ONEDAL_LEVELS = {0: "SSE2", 2: "SSE4.2", 4: "AVX2", 6: "AVX-512"}


def prepare(avx512):
    """The libraries read these settings as they are imported."""
    for name in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE":  # they would slow the peers
        os.environ.pop(name, None)
    if avx512:
        return
    features = binding.get_host_cpu_features().flatten()
    os.environ.update(
        NUMBA_CPU_FEATURES=features.replace("+avx512", "-avx512"),
        NPY_DISABLE_CPU_FEATURES=NUMPY_AVX512,
        OPENBLAS_CORETYPE="Haswell",
        MKL_ENABLE_INSTRUCTIONS="AVX2",
    )


def intelex_instructions():
    """oneDAL chooses them as it loads, and AVX-512 only on Intel's processors."""
    if not find_spec("sklearnex") or sys.platform != "linux":
        return "unknown"
    from daal4py import _daal4py

    return ONEDAL_LEVELS[ctypes.CDLL(_daal4py.__file__)[ONEDAL_DETECTION](0)]


def print_instructions():
    from fenchelsvm.kernels.simd import WIDE_REGISTERS

    ours = "AVX-512" if WIDE_REGISTERS else "no AVX-512"
    print(f"Vector instructions: ours {ours}, intelex {intelex_instructions()}")
