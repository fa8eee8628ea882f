import os

import pytest


def pytest_collection_modifyitems(items):
    if not os.environ.get("LMNN_SDP_DATA"):
        skip = pytest.mark.skip(reason="needs the paper's data sets: set LMNN_SDP_DATA")
        for item in items:
            if item.get_closest_marker("large"):
                item.add_marker(skip)
