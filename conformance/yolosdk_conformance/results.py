"""What came of a run, as text, JSON and JUnit XML."""

import re
from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any, Literal
from xml.etree import ElementTree

Status = Literal["passed", "failed", "skipped"]
STATUSES: tuple[Status, ...] = ("passed", "failed", "skipped")


@dataclass(frozen=True)
class Result:
    case: str
    status: Status
    rule: str
    """For a failure, the rule that was broken."""
    message: str = ""
    """The whole text of a failure, or the reason for a skip."""
    seconds: float = 0

    @property
    def group(self) -> str:
        return self.case.split("/")[0]


@dataclass(frozen=True)
class Report:
    backend: str
    device: str
    results: tuple[Result, ...]

    @property
    def conforms(self) -> bool:
        """Nothing failed, and something passed: skips alone prove nothing."""
        return bool(self.having("passed")) and not self.having("failed")

    def having(self, status: Status) -> list[Result]:
        return [result for result in self.results if result.status == status]

    def counts_by_group(self) -> dict[str, list[int]]:
        """Give how many cases of each group passed, failed and were skipped."""
        counts = Counter((result.group, result.status) for result in self.results)
        return {result.group: [counts[result.group, status] for status in STATUSES] for result in self.results}

    def to_json(self) -> dict[str, Any]:
        return {
            "backend": self.backend,
            "device": self.device,
            "conforms": self.conforms,
            **{status: len(self.having(status)) for status in STATUSES},
            "cases": [asdict(result) for result in self.results],
        }

    def to_junit(self) -> bytes:
        root = ElementTree.Element("testsuites")
        suite = ElementTree.SubElement(
            root,
            "testsuite",
            name=_xml_text(f"yolosdk conformance: {self.backend} on {self.device}"),
            tests=str(len(self.results)),
            failures=str(len(self.having("failed"))),
            skipped=str(len(self.having("skipped"))),
            errors="0",
            time=f"{sum(result.seconds for result in self.results):.3f}",
        )
        for result in self.results:
            names = {"classname": _xml_text(f"{self.backend}.{result.group}"), "name": result.case}
            case = ElementTree.SubElement(suite, "testcase", names, time=f"{result.seconds:.3f}")
            if result.status == "failed":
                ElementTree.SubElement(case, "failure", message=result.rule).text = _xml_text(result.message)
            elif result.status == "skipped":
                ElementTree.SubElement(case, "skipped", message=_xml_text(result.message))
        ElementTree.indent(root)
        return ElementTree.tostring(root, "utf-8", xml_declaration=True)


def _xml_text(text: str) -> str:
    """Frameworks colour their errors, and XML cannot hold control characters."""
    return re.sub(r"\x1b\[[\d;]*m|[\x00-\x08\x0b\x0c\x0e-\x1f]", "", text)
