"""What a launcher must not change in a report."""


def outcomes(report):
    """By scenario of a JSON report: its verdict, its findings' codes, and its runs."""
    return {
        one["name"]: (
            one["verdict"],
            [finding["code"] for finding in one["findings"]],
            [(run["strategy"], run["gpus"], run["status"]) for run in one["runs"]],
        )
        for one in report["scenarios"]
    }
