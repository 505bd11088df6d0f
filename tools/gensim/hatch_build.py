"""Compile gensim for this Python from the C files in its own wheel for 3.13, which are newer than its archive's."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZipFile

import numpy as np
from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from setuptools import Distribution, Extension

# Only its Python and C files are used, so one platform's wheel serves all.
_RELEASE = ["--no-deps", "--only-binary=:all:", "--python-version=3.13", "--platform=manylinux_2_28_x86_64"]


class Recompile(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = TemporaryDirectory()
        root = Path(self._scratch.name)
        download = [sys.executable, "-m", "pip", "download", *_RELEASE, f"--dest={root}"]
        subprocess.run([*download, f"gensim=={self.metadata.version}"], check=True)
        with ZipFile(next(root.glob("*.whl"))) as wheel:
            wheel.extractall(root, [name for name in wheel.namelist() if not name.endswith(".so")])
        _compile(root)
        build_data.update(pure_python=False, infer_tag=True, force_include={str(root / "gensim"): "gensim"})
        build_data["extra_metadata"] = {str(path): path.name for path in root.glob("*.dist-info/**/COPYING")}


def _compile(root: Path) -> None:
    extensions = [
        Extension(
            ".".join(source.relative_to(root).with_suffix("").parts),
            [str(source)],
            include_dirs=[np.get_include()],
            extra_compile_args=[] if sys.platform == "win32" else ["-g0"],
        )
        for source in sorted([*root.glob("gensim/**/*.c"), *root.glob("gensim/**/*.cpp")])
    ]
    command = Distribution({"ext_modules": extensions}).get_command_obj("build_ext")
    command.build_lib, command.build_temp, command.parallel = str(root), str(root / "objects"), os.process_cpu_count()
    command.ensure_finalized()
    command.run()
