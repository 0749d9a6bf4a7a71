"""MXNet and PyTorch cannot share an environment, so each is held to one record."""

import json

import numpy as np
import pytest

from tests.parity.five_steps import CASES, RECORD, outcome
from tests.support import backends


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("backend", backends("torch", "mxnet"))
def test_five_steps_give_the_recorded_losses_weights_and_state(backend, case):
    found, expected = outcome(backend, case), json.loads(RECORD.read_text())[case]
    np.testing.assert_allclose(found["losses"], expected["losses"], rtol=1e-3)
    assert found["changes"].keys() == expected["changes"].keys()
    for name, (norm, projection) in expected["changes"].items():
        np.testing.assert_allclose(found["changes"][name], [norm, projection], atol=1e-3 * norm + 1e-6, err_msg=name)
