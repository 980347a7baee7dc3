"""Finds or installs Lean, and runs it on this folder or on a copy."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from spec.checks import Failure

FOLDER = Path(__file__).parent
ROOT = FOLDER.parents[1]
BUILD = ROOT / "build" / "proof"
"""Where lakefile.toml puts what it builds."""
MODEL = [BUILD / "bin" / "model"]
"""The command that runs the compiled model."""
VERSION = (FOLDER / "lean-toolchain").read_text().strip().partition(":v")[2]


def require_lean():
    """Put Lean on PATH. Unless it is there already, it comes from conda-forge and is cached."""
    if shutil.which("lake"):
        return
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    prefix = cache / "surestep-tools" / f"lean-{VERSION}"
    if not (prefix / "bin" / "lake").exists():
        if not shutil.which("micromamba"):
            sys.exit(f"Put `lake` of Lean {VERSION} on PATH, or `micromamba`, to install it with.")
        print(f"Installing Lean {VERSION} in {prefix}", flush=True)
        install = ["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge"]
        if subprocess.run([*install, f"lean4={VERSION}"]).returncode:
            sys.exit(f"micromamba could not install Lean {VERSION}.")
    # In front, because this Lean must link with the C compiler that came with it.
    os.environ["PATH"] = f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}"


def lake(*arguments, folder=FOLDER):
    """Return what Lean's build tool prints. Raises `Failure` if the tool fails."""
    done = subprocess.run(
        ["lake", *arguments],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if done.returncode:
        raise Failure(f"{done.stdout}`lake {' '.join(arguments)}` failed.")
    return done.stdout.strip()
