import runpy

import pytest

from tests.support import ROOT


@pytest.mark.parametrize("name", ["tensorflow_loss", "keras_fit"])
def test_the_example_learns(name, capsys):
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    losses = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert losses[-1] < losses[0] / 3
