import pytest
from namespaces import obstacle, two_hosts
from reports import outcomes
from samples import MIXED


@pytest.fixture(scope="session")
def namespaces():
    if reason := obstacle():
        pytest.skip(reason)


@pytest.fixture
def hosts(namespaces, tmp_path):
    with two_hosts(tmp_path) as made:
        yield made


@pytest.fixture(scope="session")
def alone(namespaces, check_files):
    """The outcomes of the samples without any launcher."""
    report = check_files(MIXED)
    found = {name: report.codes(name) for name in report.scenarios}
    assert (report.status, found) == (1, {"healthy": [], "faulty": ["shard-padded-length"], "linear": []}), report
    return outcomes(report.json)
