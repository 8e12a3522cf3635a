from stand_in import PROJECT, ROOT

PYTHON_TESTS = """
import pytest
def test_one(): assert True
def test_two(): assert True
def test_card(): pytest.skip("needs a GPU")
"""
GOOGLE_TEST_OUTPUT = """\
[ RUN      ] Rows.Split
[       OK ] Rows.Split (0 ms)
[ RUN      ] Nccl.Sums
nccl_test.cpp:9: Skipped
needs NCCL
[  SKIPPED ] Nccl.Sums (0 ms)
[  PASSED  ] 1 test.
[  SKIPPED ] 1 test, listed below:
[  SKIPPED ] Nccl.Sums
"""


def run_tests(checkout, ending, *arguments):
    checkout.write("tests/test_stand_in.py", PYTHON_TESTS)
    checkout.write("native.sh", f"cat <<END\n{GOOGLE_TEST_OUTPUT}END\n{ending}\n")
    checkout.write("CMakeLists.txt", PROJECT + 'add_test(NAME native COMMAND sh "${PROJECT_SOURCE_DIR}/native.sh")\n')
    return checkout.run(*arguments, program="launch/test")


def test_it_counts_the_tests_inside_suites_and_shows_skips(checkout):
    result = run_tests(checkout, "exit 0")
    assert result.returncode == 0
    python_skip, native_skip, totals = result.stdout.splitlines()[-3:]
    assert python_skip.endswith("test_stand_in.py:5: needs a GPU")
    assert native_skip == "skipped: Nccl.Sums: needs NCCL"
    assert totals == "3 passed, 0 failed, 2 skipped"


def test_a_suite_that_dies_has_failed(checkout):
    result = run_tests(checkout, "kill -SEGV $$", "-R", "native")
    assert result.returncode == 1
    assert result.stdout.splitlines()[-1] == "1 passed, 1 failed, 1 skipped"


def test_running_no_test_is_a_failure(checkout):
    assert run_tests(checkout, "exit 0", "-R", "nothing").returncode == 1


def test_the_corpora_are_left_to_all_and_counted(checkout):
    checkout.write("pyproject.toml", (ROOT / "pyproject.toml").read_text())
    checkout.write("tests/test_corpus.py", "import pytest\n@pytest.mark.corpus\ndef test_row(): ...")
    usual = run_tests(checkout, "exit 0", "-R", "python").stdout
    assert usual.splitlines()[-2:] == ["left to `launch/test --all`: 1", "2 passed, 0 failed, 1 skipped"]
    whole = run_tests(checkout, "exit 0", "-R", "python", "--all").stdout
    assert (whole.splitlines()[-1], "--all" in whole) == ("3 passed, 0 failed, 1 skipped", False)
