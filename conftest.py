"""Settings for the tests and the docstring examples alike."""

import os
import sys

import pytest
from hypothesis import settings

# The data are tiny, and test workers would otherwise fight over the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ["MPLBACKEND"] = "Agg"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def skip_export_example_where_skl2onnx_lags(request):
    if request.node.name.endswith(".to_onnx"):
        pytest.importorskip("skl2onnx", exc_type=ImportError)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
