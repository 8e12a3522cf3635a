"""Which Python files of a folder are scenarios."""

import pytest

from dpcheck._discovery import is_scenario

SCENARIOS = {
    "import with another name": b"from data import loader as batches\n",
    "second statement of a line": b"rows = 8; batches = make(rows)\n",
    "continued line": b"from data import model, \\\n    batches\n",
    "annotated": b"batches: list = []\n",
    "utf-16": "def batches(): ...\r\n".encode("utf-16"),
    "latin-1": b"# coding: latin-1\n# caf\xe9\ndef batches(): ...\n",
    "broken, so that it is reported": b"def batches(:\n",
}
OTHERS = {
    "in a docstring": b'"""Usage:\nbatches = load()\n"""\n',
    "imported under another name": b"from data import batches as rows\n",
    "an item of it": b"cache[batches] = 1\n",
    "broken, and never names it": b"print 'old'\n",
}


@pytest.mark.parametrize("name", SCENARIOS | OTHERS)
def test_a_scenario_binds_batches_at_its_top_level(name, tmp_path):
    file = tmp_path / "file.py"
    file.write_bytes((SCENARIOS | OTHERS)[name])
    assert is_scenario(bytes(file)) == (name in SCENARIOS)
