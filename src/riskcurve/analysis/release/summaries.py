"""A gate's verdicts as Markdown and as JUnit XML, for continuous integration."""

import re
from xml.etree import ElementTree

from riskcurve.analysis.release.result import Gate, in_words
from riskcurve.core.display import visible

_NOT_XML = re.compile("[\ufffe\uffff]")


def markdown(gate: Gate) -> str:
    """A heading, a table of checks, and the warnings."""
    lines = [
        f"## riskcurve gate: {'pass' if gate.passed else 'fail'}",
        "",
        "| Cell | Check | Verdict | Why |",
        "|---|---|---|---|",
    ]
    for cell in gate.cells:
        for check in cell.checks:
            words = in_words(check.verdict)
            verdict = words if check.verdict == "pass" else f"**{words}**"
            lines.append(f"| {_code(cell.cell)} | {check.check} | {verdict} | {check.message} |")
    warnings = [f"- {_code(notice.message)}" for cell in gate.cells for notice in cell.warnings]
    if warnings:
        lines += ["", "Warnings:", "", *warnings]
    return "\n".join(lines) + "\n"


def junit(gate: Gate) -> bytes:
    """One test case for each cell and check. Whatever does not pass is a failure."""
    checks = [(cell, check) for cell in gate.cells for check in cell.checks]
    failures = sum(check.verdict != "pass" for _, check in checks)
    totals = {"tests": str(len(checks)), "failures": str(failures), "errors": "0"}
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals, name="riskcurve gate")
    for cell, check in checks:
        case = ElementTree.SubElement(
            suite, "testcase", classname=_xml(cell.cell), name=check.check
        )
        if check.verdict != "pass":
            message = f"{in_words(check.verdict)}: {check.message}"
            ElementTree.SubElement(case, "failure", type=check.verdict, message=message)
        lines = [check.message, *(notice.message for notice in cell.warnings)]
        ElementTree.SubElement(case, "system-out").text = _xml("\n".join(lines))
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)) + b"\n"


def _code(text: str) -> str:
    """A code span, the one place where GitHub makes no link, mention or image of a name."""
    text = " ".join(visible(text).split()).replace("|", "¦")
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}"


def _xml(text: str) -> str:
    return _NOT_XML.sub("\ufffd", visible(text))
