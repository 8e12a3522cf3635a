"""Scripts that save, rotate and load under the protection; the files are then read from outside it."""

import dataclasses
import importlib.util
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

PRELUDE = """
import json, os, sys
from dpcheck._capture import file_functions, savers
from dpcheck._capture.shadow_tree import ShadowTree
root, base, log = sys.argv[1:]
log = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
shadow = ShadowTree(root, lambda *entry: os.write(log, json.dumps(entry).encode() + b"\\n"), base)
file_functions.protect(shadow)
savers.protect_libraries(shadow)
import contextlib, glob, pickle, shutil, tempfile
from pathlib import Path

@contextlib.contextmanager
def raises(error):
    try:
        yield
    except error:
        return
    raise AssertionError(f"no {error}")
"""
OLD = {
    "model.pt": b"old model",
    "best.pth.tar": b"old best",
    "weights": b"PK\x03\x04 no suffix",
    "table.npy": b"old table",
    "config.json": b"old config",
    "run/model.safetensors": b"old tensors",
    "run/notes/config.json": b"old notes",
}


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


@dataclasses.dataclass
class Project:
    base: Path
    shadow: Path
    log: Path

    def run(self, script, cwd=None, **env):
        line = [sys.executable, "-c", PRELUDE + textwrap.dedent(script), self.shadow, self.base, self.log]
        done = subprocess.run(line, cwd=cwd or self.base, env={**os.environ, **env}, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    def reports(self):
        entries = map(json.loads, self.log.read_text().splitlines())
        return [
            (os.path.relpath(path, self.base), kept and os.path.relpath(kept, self.shadow)) for path, kept in entries
        ]


@pytest.fixture
def project(tmp_path):
    for name, content in OLD.items():
        (tmp_path / "base" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "base" / name).write_bytes(content)
    return Project(tmp_path / "base", tmp_path / "out/kept", tmp_path / "log")


def test_binary_writes_are_diverted_and_reported_once(project):
    project.run("""
        for _ in range(2):
            with open("model.pt", "wb") as file:
                assert file.name == "model.pt"
                file.write(b"new")
        Path("fresh.ckpt").write_bytes(b"fresh")
        with open("table.npy", "ab") as file:
            file.write(b"+")
        with open(b"weights", "r+b") as file:
            file.write(b"pk")
        assert Path("model.pt").read_bytes() == b"new" and os.path.getsize("fresh.ckpt") == 5
        assert sorted(glob.glob("*.*pt")) == sorted(map(str, Path().glob("*.*pt"))) == ["fresh.ckpt", "model.pt"]
        assert b"fresh.ckpt" in os.listdir(b".") and "fresh.ckpt" in next(os.walk("."))[2]
    """)
    assert contents(project.base) == OLD
    kept = {"model.pt": b"new", "fresh.ckpt": b"fresh", "table.npy": b"old table+", "weights": b"pk\x03\x04 no suffix"}
    assert contents(project.shadow) == kept
    assert project.reports() == [(name, name) for name in kept]


def test_other_files_are_really_written_and_their_earlier_content_is_kept(project):
    script = """
        Path("config.json").write_text("new config")
        for mode in ("wb", "ab"):
            with open("events", mode) as file:
                file.write(b"e")
    """
    project.run(script)
    project.run(script)
    assert contents(project.base) == {**OLD, "config.json": b"new config", "events": b"ee"}
    assert contents(project.shadow) == {"@earlier/config.json": b"old config"}
    assert project.reports() == [("config.json", ""), ("events", "")] * 2


def test_a_removed_file_that_is_no_checkpoint_really_goes_and_is_kept(project):
    project.run("os.remove('config.json')")
    assert not (project.base / "config.json").exists()
    assert contents(project.shadow) == {"@earlier/config.json": b"old config"}
    assert project.reports() == [("config.json", "")]


@pytest.mark.parametrize("move", ["os.replace", "os.rename", "shutil.move", "shutil.copy", "shutil.copy2", "os.link"])
@pytest.mark.parametrize("target", ["model.pt", "weights", "new.pt"])
def test_atomic_saves_and_copies(project, move, target):
    project.run(f"""
        descriptor, name = tempfile.mkstemp(dir=".")
        with os.fdopen(descriptor, "wb") as file:
            file.write(b"new")
        if {move} is os.link:
            Path("{target}").unlink(missing_ok=True)
        {move}(name, "{target}")
        assert Path("{target}").read_bytes() == b"new"
        assert os.path.exists(name) == ({move} in (shutil.copy, shutil.copy2, os.link))
        Path(name).unlink(missing_ok=True)
    """)
    assert contents(project.base) == OLD
    assert contents(project.shadow) == {target: b"new"}


def test_rotation_shows_in_other_processes_only(project):
    project.run("""
        os.rename("model.pt", "previous.pt")
        Path("best.pth.tar").unlink()
        os.remove("weights")
        Path("run/new.pt").write_bytes(b"new")
        shutil.rmtree("run")
    """)
    project.run("""
        assert sorted(os.listdir()) == ["config.json", "previous.pt", "table.npy"]
        assert Path("previous.pt").read_bytes() == b"old model" and not os.access("weights", os.F_OK)
        for use in (open, os.stat, os.remove, os.listdir, shutil.rmtree):
            for name in ("model.pt", "run", "run/notes"):
                with raises(FileNotFoundError):
                    use(name)
        with raises(FileNotFoundError):
            open("run/new.pt", "wb")
        os.makedirs("run/notes")
        Path("run/notes/config.json").write_text("new")
        assert [str(path) for path in Path("run").rglob("*")] == ["run/notes", "run/notes/config.json"]
    """)
    assert contents(project.base) == OLD


@pytest.mark.parametrize("clear", ["shutil.rmtree('run')", "os.rename('run', 'aside'); shutil.rmtree('aside')"])
def test_a_folder_renamed_onto_an_old_one(project, clear):
    project.run(f"""
        os.makedirs("staging/notes")
        Path("staging/model.safetensors").write_bytes(b"new")
        Path("staging/notes/config.json").write_text("new notes")
        with raises(OSError):
            os.rename("staging", "run")
        {clear}
        os.rename("staging", "run")
        assert not os.path.exists("staging") and Path("run/notes/config.json").read_text() == "new notes"
    """)
    assert contents(project.base) == OLD
    assert contents(project.shadow) == {"run/model.safetensors": b"new", "run/notes/config.json": b"new notes"}


def test_everything_beside_an_old_checkpoint_is_diverted(project):
    (project.base / "run/state.json").write_text("old")
    project.run("""
        Path("run/state.json").write_text("new")
        Path("note").write_text("moved")
        os.rename("note", "run/note")
        Path("run/extra.json").write_text("extra")
        assert Path("run/state.json").read_text() == "new"
        os.remove("run/state.json")
        assert sorted(os.listdir("run")) == ["extra.json", "model.safetensors", "note", "notes"]
    """)
    assert contents(project.base) == {**OLD, "run/state.json": b"old"}
    assert contents(project.shadow) == {"run/extra.json": b"extra", "run/note": b"moved"}


@pytest.mark.parametrize("folder", ["step-5", "../far/step-5"])
@pytest.mark.parametrize("save", ["Path(f, 'a.pt').write_bytes(b'a')", "os.replace(f + '/a', f + '/a.pt')"])
def test_a_new_folder_moves_once_it_holds_a_checkpoint(project, folder, save):
    project.run(f"""
        f = "{folder}"
        os.makedirs(f + "/before/")
        file = open(f + "/before/log", "w", buffering=1)
        Path(f, "a").write_bytes(b"a")
        {save}
        Path(f, "a").unlink(missing_ok=True)
        file.write("still open\\n")
        os.makedirs(f, exist_ok=True)
        Path(f, "after").mkdir()
        Path(f, "after/state.json").write_text("state")
    """)
    assert not (project.base / folder).exists() and contents(project.base) == OLD
    assert sorted(contents(project.shadow).values()) == [b"a", b"state", b"still open\n"]
    project.run(f"""
        f = "{folder}"
        assert os.path.isdir(f + "/") and glob.glob(f[:-1] + "*") == [f]
        assert sorted(os.listdir(f)) == ["a.pt", "after", "before"]
        os.rename(f, "step-6")
        assert not os.path.exists(f) and Path("step-6/after/state.json").read_text() == "state"
    """)
    assert not (project.base / "step-6").exists()
    project.run("shutil.rmtree('step-6'); assert not glob.glob('step*')")
    assert contents(project.shadow) == {}


def test_a_new_folder_keeps_what_the_script_did_not_make_and_can_be_entered(project):
    project.run("""
        os.mkdir("new")
        os.rename("run/notes", "new/notes")
        os.mkdir("inside")
        for name in ("new/a.pt", "inside/a.pt"):
            Path(name).write_bytes(b"a")
        os.chdir("inside")
        Path("b.pt").write_bytes(b"b")
        assert sorted(os.listdir()) == ["a.pt", "b.pt"] and sorted(os.listdir("../new")) == ["a.pt", "notes"]
    """)
    assert (project.base / "new/notes/config.json").read_bytes() == b"old notes"


@pytest.mark.skipif(importlib.util.find_spec("tokenizers") is None, reason="needs tokenizers")
def test_a_tokenizer_follows_its_checkpoint(project):
    project.run("""
        from tokenizers import Tokenizer, models
        os.mkdir("new")
        Path("new/a.pt").write_bytes(b"a")
        for name in ("new/tokenizer.json", "run/tokenizer.json"):
            Tokenizer(models.WordLevel({"word": 0}, "word")).save(name)
            assert Tokenizer.from_file(name).get_vocab() == {"word": 0}
    """)
    assert contents(project.base) == OLD and not (project.base / "new").exists()


def test_links(project):
    (project.base / "latest.pt").symlink_to("model.pt")
    (project.base / "alias").symlink_to("run")
    project.run("""
        Path("latest.pt").write_bytes(b"through")
        assert Path("model.pt").read_bytes() == b"through"
        Path("alias/5.pt").write_bytes(b"five")
        os.remove("latest.pt")
        os.symlink("run/5.pt", "latest.pt")
        assert Path("latest.pt").read_bytes() == b"five" and os.readlink("latest.pt") == "run/5.pt"
    """)
    assert contents(project.base) == {**OLD, "latest.pt": OLD["model.pt"]}


def test_calls_fail_as_they_would_and_leave_nothing(project):
    project.run("""
        for error, name, mode in [
            (FileNotFoundError, "missing/model.pt", "wb"),
            (FileNotFoundError, "missing.pt", "r+b"),
            (FileNotFoundError, "", "w"),
            (FileExistsError, "model.pt", "xb"),
            (IsADirectoryError, "run", "wb"),
            (ValueError, "model.pt", "wbt"),
            (ValueError, "a\\0.pt", "wb"),
            (TypeError, None, "wb"),
        ]:
            with raises(error):
                open(name, mode)
        with raises(FileNotFoundError):
            os.rename("model.pt", "missing/model.pt")
    """)
    assert contents(project.base) == OLD
    assert not project.shadow.exists() and project.reports() == []


def test_a_child_in_another_folder_and_a_file_outside_the_base(project):
    project.run("Path('../../far.pt').write_bytes(b'far'); Path('a.pt').write_bytes(b'a')", cwd=project.base / "run")
    assert contents(project.shadow) == {f"@outside{project.base.parent}/far.pt": b"far", "run/a.pt": b"a"}


def test_caches_devices_and_the_temp_folder_are_left_alone(project, tmp_path):
    (tmp_path / "temp").mkdir()
    script = """
        os.mkdir(".cache")
        for name in (".cache/a.pt", os.devnull, "/dev/stdout", tempfile.gettempdir() + "/b.pt"):
            Path(name).write_bytes(b"real")
    """
    project.run(script, TMPDIR=str(tmp_path / "temp"))
    assert (project.base / ".cache/a.pt").read_bytes() == (tmp_path / "temp/b.pt").read_bytes() == b"real"
    assert not project.shadow.exists() and project.reports() == []


def test_replacements_pickle_by_reference_and_never_become_methods(project):
    project.run("""
        import cloudpickle
        for function in (open, os.stat, os.remove, os.unlink, os.replace, os.scandir, shutil.rmtree):
            assert pickle.loads(cloudpickle.dumps(function)) is pickle.loads(pickle.dumps(function)) is function
        class Holder:
            stat = os.stat
        assert Holder().stat("model.pt").st_size == 9 and os.stat in os.supports_fd
        assert "torch" not in sys.modules
    """)


def test_torch(project, tmp_path):
    (tmp_path / "temp").mkdir()
    (tmp_path / "temp/old.pt").write_bytes(b"old")
    script = """
        import torch
        savers.protect_torch(shadow, torch)
        value = torch.arange(3)
        for name in ("model.pt", Path("config.json"), "modèle", tempfile.gettempdir() + "/old.pt"):
            torch.save(value, f=name)
            assert torch.load(name).equal(value) and torch.load(name, mmap=True).equal(value)
        os.remove(name)
        with open("weights", "wb") as file:
            torch.save(value, file)
        assert torch.load("weights").equal(value)
        with tempfile.NamedTemporaryFile(delete=False) as file:
            torch.save(value + 1, file.name)
        shutil.move(file.name, "best.pth.tar")
        assert torch.load("best.pth.tar").equal(value + 1)
        with raises(RuntimeError):
            torch.save(value, "missing/model.pt")

        traced = torch.jit.trace(torch.nn.Linear(2, 2), torch.ones(2))
        traced.save("table.npy")
        torch.jit.save(traced, Path("traced"))
        assert all(torch.jit.load(name).weight.equal(traced.weight) for name in ("table.npy", "traced"))
        assert all(pickle.loads(pickle.dumps(f)) is f for f in (torch.save, torch.load, torch.jit.load))
    """
    project.run(script, TMPDIR=str(tmp_path / "temp"))
    assert contents(project.base) == OLD
    assert contents(tmp_path / "temp")["old.pt"] == b"old"
    assert all(kept for _, kept in project.reports())


@pytest.mark.skipif(importlib.util.find_spec("safetensors") is None, reason="needs safetensors")
def test_safetensors(project):
    project.run("""
        import numpy, safetensors
        from safetensors.numpy import load_file, save_file
        save_file({"a": numpy.ones(2)}, Path("run/model.safetensors"))
        assert load_file("run/model.safetensors")["a"].tolist() == [1, 1]
        file = safetensors.safe_open(filename="run/model.safetensors", framework="np")
        assert isinstance(file, safetensors.safe_open) and file.keys() == ["a"]
        assert all(pickle.loads(pickle.dumps(f)) is f for f in (safetensors.safe_open, safetensors.serialize_file))
    """)
    assert contents(project.base) == OLD
    assert project.reports() == [("run/model.safetensors", "run/model.safetensors")]
