import pytest


@pytest.mark.yolosdk_conformance("jax")
def test_conformance(conformance_case):
    conformance_case()
