"""Counts the tests inside the suites that ctest ran, from its JUnit file, and lists what was skipped or left out."""

import re
import sys
from collections import Counter
from xml.etree import ElementTree

PYTEST_TOTALS = re.compile(r"^=* ?(\d+ [a-z]+(?:, \d+ [a-z]+)*) in [\d.]+s", re.MULTILINE)
PYTEST_WORDS = {"passed": "passed", "xpassed": "passed", "failed": "failed", "error": "failed", "errors": "failed"}
PYTEST_WORDS |= {"skipped": "skipped", "xfailed": "skipped", "deselected": "left out"}
PYTEST_SKIP = re.compile(r"^SKIPPED (\[\d+\] .*)$", re.MULTILINE)

GTEST_RESULT = re.compile(r"^\[ +(OK|FAILED|SKIPPED) +\] (\S+).* \(\d+ ms\)$", re.MULTILINE)
GTEST_WORDS = {"OK": "passed", "FAILED": "failed", "SKIPPED": "skipped"}
GTEST_SKIP = re.compile(r": Skipped\n(.*?)\s*^\[  SKIPPED \] (\S+)", re.MULTILINE | re.DOTALL)


def read_suite(suite: ElementTree.Element) -> tuple[Counter[str], list[str]]:
    """Its counts, and a line for each skip."""
    output = re.sub(r"\[NON-XML-CHAR-0x1B\]\[[\d;]*m", "", suite.findtext("system-out", ""))
    counts: Counter[str] = Counter()
    if totals := PYTEST_TOTALS.findall(output):
        for number, word in re.findall(r"(\d+) ([a-z]+)", totals[-1]):
            if word in PYTEST_WORDS:
                counts[PYTEST_WORDS[word]] += int(number)
        skips = PYTEST_SKIP.findall(output)
    else:
        counts.update(GTEST_WORDS[word] for word, _ in GTEST_RESULT.findall(output))
        skips = [f"{name}: {reason}" for reason, name in GTEST_SKIP.findall(output)]

    # A suite that crashed, hung or never started has failed, whatever it printed.
    skipped = suite.find("skipped")
    meant_to_skip = skipped is not None and skipped.get("message", "").startswith("SKIP_")
    if meant_to_skip or suite.get("status") == "disabled":
        return counts or Counter(skipped=1), skips or [suite.get("name", "")]
    if suite.get("status") != "run":
        counts["failed"] = max(counts["failed"], 1)
    return counts or Counter(passed=1), skips


def main(path: str) -> None:
    total: Counter[str] = Counter()
    print()
    for suite in ElementTree.parse(path).iter("testcase"):
        counts, skips = read_suite(suite)
        total += counts
        for skip in skips:
            print("skipped:", skip)
    if total["left out"]:
        print(f"left to `launch/test --all`: {total['left out']}")
    print(f"{total['passed']} passed, {total['failed']} failed, {total['skipped']} skipped")


if __name__ == "__main__":
    main(sys.argv[1])
