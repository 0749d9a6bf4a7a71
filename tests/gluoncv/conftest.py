from importlib import import_module

import pytest


@pytest.fixture(scope="session")
def gluoncv():
    """GluonCV itself. It lives in MXNet's environment, so a test that takes this is marked `mxnet`."""
    import_module("yolosdk_mxnet.framework")
    return import_module("gluoncv")
