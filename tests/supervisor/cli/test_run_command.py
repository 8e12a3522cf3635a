"""Options and exit statuses."""

import subprocess

import pytest

SOUND = "model: classifier\n"
FAULTY = "model: {kind: tagger, total_length: false}\n"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--no-such-option"], "--no-such-option"),
        (["--gpus", "1"], "2 or more"),
        (["--gpus", "two"], "--gpus"),
        (["--steps", "0"], "--steps"),
        (["--strategy", "dp,zero"], "`zero`"),
        (["--devices", "cuda"], "`cuda`"),
        (["--gpu-memory", "lots"], "`lots`"),
        (["--accept", "row-interact"], "did you mean `rows-interact`"),
        (["-k", "(gru"], "-k cannot read"),
        (["gone.yaml"], "gone.yaml: no such file"),
    ],
)
def test_a_wrong_call_is_status_2(run_dpcheck, scenarios, options, words):
    report = run_dpcheck("run", scenarios, *options)
    assert report.status == 2, report
    assert words in report.stderr


def test_a_broken_file_is_status_2_with_its_name_and_line_and_the_others_are_checked(check_files):
    files = {
        "syntax.yaml": "model:\n  kind: tagger\n   cell: gru\n",
        "key.yaml": "model:\n  kind: tagger\n\n  hiden: 8\n",
        "kind.yaml": "steps: 2\nmodel: taggar\n",
        "value.yaml": "model: tagger\ndata:\n  rows: -3\n",
        "faulty.yaml": FAULTY,
        "sound.yaml": SOUND,
    }
    report = check_files(files)
    assert report.status == report.json["exit_status"] == 2, report
    assert "syntax.yaml: line 3: " in report.stdout
    assert "key.yaml: line 4: unknown key `model.hiden`; did you mean `model.hidden`?" in report.stdout
    assert "kind.yaml: line 2: " in report.stdout and "did you mean `tagger`?" in report.stdout
    assert "value.yaml: line 3: `data.rows`" in report.stdout
    assert report.stdout.splitlines()[-1] == "1 passed, 5 failed"


def test_nothing_selected_is_status_3(check_files):
    assert check_files({"sound.yaml": SOUND}, "-k", "other").status == 3


def test_missing_gpus_are_status_3(run_dpcheck, scenarios):
    report = run_dpcheck("run", scenarios, "--devices", "real", env={"CUDA_VISIBLE_DEVICES": ""})
    assert report.status == 3, report
    assert "--devices virtual" in report.stderr


def test_a_missing_engine_is_status_3_and_no_finding(check_files, tmp_path):
    report = check_files({"sound.yaml": SOUND}, env={"DPCHECK_ENGINE": str(tmp_path)})
    assert report.status == 3, report
    assert "error[" not in report.stdout


def test_a_report_that_cannot_be_written_is_status_3(command, write_files):
    folder = write_files({"sound.yaml": SOUND})
    line = [command, "run", ".", "--devices=virtual", "--gpus=2", "--json", "sound.yaml/report.json"]
    done = subprocess.run(line, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 3
    assert "report.json could not be written" in done.stderr


def test_x_stops_at_the_first_failure_and_k_selects(check_files):
    report = check_files({"a.yaml": SOUND, "b.yaml": FAULTY, "c.yaml": SOUND, "left.yaml": "["}, "-x", "-k", "not left")
    assert (report.status, report.stdout.splitlines()[-1]) == (1, "1 passed, 1 failed, 1 skipped"), report


def test_options_override_the_scenario(check_files):
    text = "model: {kind: crnn, norm: batch}\nstrategies: ddp\nsteps: 3\ndata: {rows: 9}\n"
    options = ["--strategy", "dp", "--steps", 2, "--accept", "rows-interact:norm", "--accept", "hang"]
    report = check_files({"crnn.yaml": text}, *options, gpus="2,4")
    assert report.status == 0, report
    spread = [(run["strategy"], run["shard_rows"]) for run in report["crnn"]["runs"] if run["gpus"] > 1]
    assert spread == [("dp", [5, 4]), ("dp", [3, 3, 3])]
    assert report["crnn"]["warnings"] == ["`accept` has `hang`, which matches nothing"]
