import os
import platform
import shutil
import subprocess

import numpy as np
import pytest

from tensoregg.machine.target import Target


def launcher(target):
    """What to put before an executable for `target`. Skips the test if nothing here can run it."""
    if not shutil.which("make"):
        pytest.skip("needs make")
    if Target.named(target).runs_here:
        return []
    tools = "aarch64-linux-gnu-gcc", "qemu-aarch64"
    if (
        not target.startswith("neon")
        or platform.machine() != "x86_64"
        or not all(map(shutil.which, tools))
    ):
        pytest.skip(f"cannot build and run {target} here")
    return ["qemu-aarch64", "-cpu", "max", "-L", "/usr/aarch64-linux-gnu"]


def make(folder, *arguments, target="portable"):
    if launcher(target):
        arguments += ("CC=aarch64-linux-gnu-gcc",) if "CC" in os.environ else ()
    build = subprocess.run(["make", "-C", folder, *arguments], capture_output=True, text=True)
    assert build.returncode == 0, build.stderr


def run(folder, inputs, like, target="portable", sizes=()):
    """The outputs of the export's own main program, or what it says if it fails."""
    files = [folder / f"array{i}" for i in range(len(inputs) + len(like))]
    for array, file in zip(inputs, files, strict=False):
        np.asarray(array).tofile(file)
    command = [*launcher(target), folder / "model_main", folder / "model.weights"]
    command += [*map(str, sizes), *files]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        return done.stderr
    for line in done.stdout.splitlines():
        assert tuple(map(int, line.split()[1:])) in [y.shape for y in like]
    outputs = zip(files[len(inputs) :], like, strict=True)
    return [np.fromfile(file, y.dtype).reshape(y.shape) for file, y in outputs]
