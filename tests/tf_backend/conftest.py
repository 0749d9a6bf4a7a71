import pytest

import yolosdk

# TensorFlow fixes its devices with its first op, which a test in any folder may run.
yolosdk.get_backend("tf", device="cpu:2")


@pytest.fixture(scope="session")
def eager():
    return yolosdk.get_backend("tf", device="cpu", compile=False)


@pytest.fixture(scope="session")
def compiled():
    return yolosdk.get_backend("tf", device="cpu", compile=True)
