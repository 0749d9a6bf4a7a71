"""`yolosdk conformance`, the choice of cases, and the pytest parameters."""

import shlex
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

from yolosdk.backend.numpy_ops import NumpyOps
from yolosdk_conformance import select_cases
from yolosdk_conformance.case import Mismatch
from yolosdk_conformance.checks import all_cases
from yolosdk_conformance.compare import compare
from yolosdk_conformance.suite import COMPILED_BY_DEFAULT


def names(*patterns, **options):
    return [case.name for case in select_cases(patterns, **options)]


@pytest.fixture
def wrong_floor(monkeypatch):
    monkeypatch.setattr(NumpyOps, "floor", staticmethod(np.ceil))


def test_a_pass_prints_a_table(cli):
    outcome = cli("conformance", "--backend", "numpy", "--case", "reorg")
    assert outcome.code == 0
    assert [line.split() for line in outcome.out.splitlines()[:2]] == [
        ["group", "passed", "failed", "skipped"],
        ["reorg", "9", "0", "1"],
    ]
    assert "1 skipped: the framework has no autodiff\nnumpy on cpu: 9 passed, 0 failed, 1 skipped" in outcome.out


def test_a_failure_gives_the_rule_the_place_both_values_and_a_command_that_repeats_it(cli, wrong_floor):
    outcome = cli("conformance", "--backend", "numpy", "--device", "cpu", "--case", "targets/b*", "--case", "*/one-box")
    assert outcome.code == 1
    lines = outcome.out.splitlines()[:5]
    assert lines == [
        "FAILED targets/one-box [backend=numpy device=cpu dtype=float32]",
        "  rule:   a truth takes its best anchor, in the cell of its centre: the row from y, the column from x",
        "  where:  objectness[image=0, head=0, anchor=1, row=1, column=3, field=objectness]; 6 of 135 values differ",
        "  got:    1.000000   expected: 0.000000   allowed: 1e-05 + 1e-05 * |expected|",
        "  repeat: yolosdk conformance --backend numpy --device cpu --case targets/one-box",
    ]
    assert cli(*shlex.split(lines[4])[2:]).out.splitlines()[:5] == lines


def test_json_and_junit_keep_passes_failures_and_skips_apart(cli, wrong_floor, tmp_path):
    cases = ["--case", "primitives/abs", "--case", "primitives/floor", "--case", "step/sgd"]
    outcome = cli("conformance", "--backend", "numpy", *cases, "--json", "--junit", tmp_path / "new" / "report.xml")
    assert outcome.code == 1
    assert [outcome.json[key] for key in ("conforms", "passed", "failed", "skipped")] == [False, 1, 1, 1]
    assert [case["status"] for case in outcome.json["cases"]] == ["passed", "failed", "skipped"]
    [suite] = ElementTree.parse(tmp_path / "new" / "report.xml").getroot()
    assert [suite.get(key) for key in ("tests", "failures", "skipped")] == ["3", "1", "1"]
    assert [[child.tag for child in case] for case in suite] == [[], ["failure"], ["skipped"]]
    assert suite[1][0].text == outcome.json["cases"][1]["message"]


def test_junit_survives_control_characters_in_a_frameworks_error(cli, monkeypatch, tmp_path):
    def broken(x):
        raise RuntimeError("\x1b[1mno <kernel>\x1b[0m\x00")

    monkeypatch.setattr(NumpyOps, "abs", staticmethod(broken))
    cli("conformance", "--backend", "numpy", "--case", "primitives/abs", "--junit", tmp_path / "report.xml")
    assert "RuntimeError: no <kernel>\n" in ElementTree.parse(tmp_path / "report.xml").find(".//failure").text


def test_skips_alone_are_not_a_pass(cli):
    outcome = cli("conformance", "--backend", "numpy", "--case", "step")
    assert outcome.code == 1
    assert "Nothing was checked" in outcome.out


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--case", "targets/shared-slots"], "did you mean 'targets/shared-slot'?"),
        (["--case", "los"], "did you mean 'loss'?"),
        (["--case", "compiled", "--no-compile"], "leave out --no-compile"),
        (["--backend", "nunpy"], "did you mean 'numpy'?"),
        (["--backend", "numpy", "--device", "cuda"], "has no device 'cuda'"),
    ],
)
def test_bad_input_exits_2_with_the_mend(cli, arguments, words):
    outcome = cli("conformance", *arguments)
    assert outcome.code == 2
    assert words in outcome.err


def test_options_come_from_a_config_file(cli, tmp_path):
    (tmp_path / "run.toml").write_text('backend = "numpy"\ncompile = false\n[conformance]\ncase = ["golden/*v2-e*"]\n')
    report = cli("conformance", "--config", tmp_path / "run.toml", "--json").json
    assert (report["backend"], [case["case"] for case in report["cases"]]) == ("numpy", ["golden/pjreddie-v2-early"])


def test_the_list_has_each_case_once_with_its_rule(cli):
    listed = cli("conformance", "--list", "--compile", "--json").json
    assert len({case["case"] for case in listed}) == len(listed) == len(all_cases())
    assert all(case["rule"] for case in listed)


def test_every_pitfall_has_a_case():
    covered = {name.split("/")[1][:2] for name in names("pitfalls")}
    assert covered == {f"{kind}{n}" for kind, last in (("b", 9), ("n", 3), ("x", 4)) for n in range(1, last + 1)}


def test_which_cases_are_compiled():
    assert {name for name in names() if name.startswith("compiled/")} == set(COMPILED_BY_DEFAULT)
    assert not [name for name in names(compile=False) if name.startswith("compiled/")]
    assert names("loss/focal") == ["loss/focal"]
    assert names("loss/focal", compile=True) == ["loss/focal", "compiled/loss/focal"]
    assert names("compiled/loss/focal") == ["compiled/loss/focal"]


@pytest.mark.parametrize(("got", "expected"), [([np.nan], [1]), ([np.inf], [1]), ([1], [np.nan]), ([[1]], [1])])
def test_a_nan_an_infinity_or_another_shape_never_matches(got, expected):
    with pytest.raises(Mismatch):
        compare("x", got, expected)


def test_cases_are_pytest_parameters_in_another_repository(tmp_path):
    (tmp_path / "test_port.py").write_text(
        "import pytest\n"
        "from yolosdk.backend import BackendInfo, backend_info\n"
        "claiming = BackendInfo('port', (), backend_info('numpy').load, capabilities=('network',))\n"
        "@pytest.mark.yolosdk_conformance('numpy', cases='reorg')\n"
        "def test_by_name(conformance_case): conformance_case()\n"
        "@pytest.mark.yolosdk_conformance(claiming, cases=['layers/route'])\n"
        "def test_by_info(conformance_case): conformance_case()\n"
    )
    command = [sys.executable, "-m", "pytest", "-q", "--strict-markers", "-p", "no:hypothesispytest"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "1 failed, 9 passed, 1 skipped" in printed
    assert "test_by_info[layers/route]" in printed
    assert "rule:   a route joins its sources" in printed


def test_the_pytest_plugin_imports_nothing_heavy():
    code = "import sys, yolosdk_conformance.pytest_plugin; print({'numpy', 'pydantic', 'yolosdk'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
