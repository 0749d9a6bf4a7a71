"""What the tests of deliberately broken backends share."""

from yolosdk.backend import BackendInfo
from yolosdk_conformance import Suite, select_cases


def failure(backend_class, case, capabilities=("ops",)):
    """Run one case on a backend, and give its result, which must be a failure."""
    info = BackendInfo(name="port", requires=(), load=backend_class, capabilities=capabilities)
    report = Suite(info, "cpu").run(select_cases([case], compile=case.startswith("compiled")))
    [result] = report.results
    assert result.status == "failed" and not report.conforms, f"{case} did not catch the fault"
    assert f"  rule:   {result.rule}\n" in result.message
    return result


def assert_caught(backend_class, case, rule, capabilities=("ops",)):
    result = failure(backend_class, case, capabilities)
    assert rule in result.rule
    # A crash of the broken backend would fail too, and prove nothing about the comparison.
    assert "since the backend declares" not in result.message, result.message
