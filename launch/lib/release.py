"""Builds a wheel with the command, and an engine for each of these versions of torch, for the Python that runs it."""

import argparse
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import environments

from dpcheck._package import SetupError
from dpcheck._setup import cache, compiler, steps
from dpcheck._setup.interpreter import OLDEST_TORCH, Interpreter, inspect

ROOT = Path(__file__).resolve().parents[2]
NEWEST_MINOR = 16
PLATFORM = "manylinux_2_28_x86_64"
# GCC 11 is the oldest that the sources support, so every release proves that too.
TOOLCHAIN = "gxx_linux-64=11.4 sysroot_linux-64=2.28 yaml-cpp-static=0.8 fmt=9 cli11 nlohmann_json patchelf"
OLD_CPP_LIBRARY = "libstdcxx-ng=7.5"  # the newest that this platform allows
TORCH_LIBRARIES = "libtorch*.so", "libc10*.so"


def _conda_environment(packages: str) -> Path:
    folder = cache.folder() / "wheel" / cache.digest(packages)
    if not (folder / "complete").exists():
        cache.say(f"installing {packages} from conda-forge")
        create = "micromamba", "create", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix", folder
        steps.run("micromamba", cache.folder() / "wheel/micromamba.log", *create, *packages.split())
        (folder / "complete").touch()
    return folder


class Builder:
    def __init__(self, python: Interpreter) -> None:
        self.python = python
        self.folder = cache.folder() / "wheel" / cache.digest(ROOT, python.abi, TOOLCHAIN)
        self.toolchain = _conda_environment(TOOLCHAIN)
        requirements = "auditwheel", "scikit-build-core", "wheel"
        self.tools = Path(environments.provide(python, self.folder / "tools", "auditwheel", *requirements).path).parent
        os.environ["PATH"] += f":{self.toolchain / 'bin'}"
        os.environ["CXX"] = str(self.toolchain / "bin/x86_64-conda-linux-gnu-g++")
        compiler.use_build_tools(python)

    def _run(self, *command: str | Path) -> None:
        steps.run(Path(command[0]).name, self.folder / "tool.log", *command)

    def _engine_link_options(self) -> str:
        """An engine must share torch's C++ library, so only what an old one lacks is linked into it."""
        script = self.folder / "link/libstdc++.so"
        script.parent.mkdir(exist_ok=True)
        ask = [os.environ["CXX"], "-print-file-name=libstdc++.a"]
        old = _conda_environment(OLD_CPP_LIBRARY) / "lib/libstdc++.so.6"
        script.write_text(f'INPUT("{old}" "{subprocess.check_output(ask, text=True).strip()}")\n')
        return f"'-L{script.parent}' -Wl,--exclude-libs=libstdc++.a -Wl,--allow-shlib-undefined"

    def _make_portable(self, file: Path, run_path: str) -> None:
        if file.name != "libdpcheck_models.so":  # whose findings have lines
            self._run("x86_64-conda-linux-gnu-strip", "--strip-unneeded", file)
        self._run("patchelf", "--force-rpath", "--set-rpath", run_path, file)

    def command(self, scratch: Path) -> Path:
        """The wheel that pip would make, unpacked."""
        cache.say("building the command")
        settings = f"build-dir={self.folder / 'command'}", "wheel.py-api=", "cmake.define.DPCHECK_STATIC=ON"
        options = [
            f"--config-settings={one}" for one in (*settings, f"cmake.define.CMAKE_PREFIX_PATH={self.toolchain}")
        ]
        self._run(self.tools / "pip", "wheel", "--no-deps", "--no-build-isolation", "-w", scratch, *options, ROOT)
        self._run(self.tools / "wheel", "unpack", "--dest", scratch / "unpacked", *scratch.glob("*.whl"))
        [unpacked] = (scratch / "unpacked").iterdir()
        self._make_portable(unpacked / "dpcheck/_bin/dpcheck", "$ORIGIN")
        return unpacked

    def _python_with(self, version: str, scratch: Path) -> Interpreter:
        for folder in (*cache.folder().glob(f"torch-{version}"), *cache.folder().glob(f"torch-{version}.*")):
            if environments.is_complete(folder) and (python := inspect(folder / "bin/python")):
                return python
        wanted = f"torch=={version}.*" if version.count(".") == 1 else f"torch=={version}"
        return environments.provide(self.python, scratch / "torch", f"torch {version}", "--no-cache-dir", wanted)

    def engine(self, version: str, engines: Path) -> None:
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            torch = self._python_with(version, Path(scratch)).torch
            assert torch
            cache.say(f"building the engine for torch {torch.version}")
            name = "torch-{}.{}".format(*torch.minor)
            link = self._engine_link_options()
            compiler.configure(
                ROOT,
                self.folder / name,
                Python_EXECUTABLE=self.python.path,
                DPCHECK_TORCH_DIR=torch.folder,
                DPCHECK_BUILD_COMMAND="OFF",
                DPCHECK_BUILD_TESTS="OFF",
                CMAKE_PREFIX_PATH=self.toolchain,
                CMAKE_CXX_FLAGS=f"'-ffile-prefix-map={ROOT}=.' '-ffile-prefix-map={torch.folder}=/torch'",
                **{f"CMAKE_{kind}_LINKER_FLAGS": link for kind in ("EXE", "MODULE", "SHARED")},
                **({"DPCHECK_NVCC": "OFF"} if (engines / "shared").exists() else {}),
            )
            compiler.build(self.folder / name)
            compiler.install(self.folder / name, engines / name)
            shutil.rmtree(Path(scratch, "torch"), ignore_errors=True)
        self._arrange(engines / name, engines / "shared")

    def _arrange(self, prefix: Path, shared: Path) -> None:
        """Leaves out what dpcheck/_setup/ready_engines.py writes, and keeps once what all engines share."""
        engine = prefix / "lib/dpcheck"
        shutil.rmtree(engine / "python")
        for file in list(engine.iterdir()):
            file.unlink() if file.suffix == ".txt" else self._make_portable(file, "$ORIGIN:$ORIGIN/libtorch")
        config = prefix / "lib/cmake/dpcheck/dpcheckConfig.cmake"
        version = re.findall(r'DPCHECK_VERSION="(.*)"', config.read_text())[0]
        config.write_text((ROOT / "src/cmake/dpcheckConfig.cmake.in").read_text().replace("@PROJECT_VERSION@", version))
        for part in ("include", "lib/cmake", "lib/dpcheck/libdpcheck_kernel.so"):
            if (shared / part).exists():
                shutil.rmtree(prefix / part, ignore_errors=True)
            elif (prefix / part).exists():
                os.renames(prefix / part, shared / part)

    def pack(self, unpacked: Path, scratch: Path, out: Path) -> Path:
        """auditwheel gives it the platform's tag, and fails if it needs anything newer."""
        (scratch / "packed").mkdir()
        self._run(self.tools / "wheel", "pack", "--dest-dir", scratch / "packed", unpacked)
        repair = "repair", "--plat", PLATFORM, "--only-plat", *(f"--exclude={name}" for name in TORCH_LIBRARIES)
        self._run(self.tools / "auditwheel", *repair, "-w", scratch / "tagged", *(scratch / "packed").iterdir())
        [wheel] = (scratch / "tagged").iterdir()
        out.mkdir(parents=True, exist_ok=True)
        return Path(shutil.move(wheel, out / wheel.name))


def _version(text: str) -> str:
    if not re.fullmatch(r"2\.\d+(\.\d+)?", text) or tuple(map(int, text.split(".")[:2])) < OLDEST_TORCH:
        raise argparse.ArgumentTypeError("{!r} is not a release of torch from {}.{} on".format(text, *OLDEST_TORCH))
    return text


def main(*arguments: str) -> None:
    supported = [f"2.{minor}" for minor in range(OLDEST_TORCH[1], NEWEST_MINOR + 1)]
    parser = argparse.ArgumentParser(prog="launch/wheel", description=__doc__)
    parser.add_argument("--torch", nargs="+", action="extend", type=_version, metavar="VERSION", help="default: all")
    parser.add_argument("--out", type=Path, default=Path("dist"), metavar="DIR", help="default: dist")
    options = parser.parse_args(arguments)
    versions = {version.split(".")[1]: version for version in options.torch or supported}.values()
    if not shutil.which("micromamba"):
        raise SetupError("micromamba is missing. It installs the compiler that builds for older systems")
    with cache.lock("wheel"), tempfile.TemporaryDirectory(dir=cache.folder()) as scratch:
        builder = Builder(environments.starting_python())
        unpacked = builder.command(Path(scratch))
        for version in versions:
            builder.engine(version, unpacked / "dpcheck/_engines")
        print(builder.pack(unpacked, Path(scratch), options.out))
