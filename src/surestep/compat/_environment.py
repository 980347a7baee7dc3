"""Turns the alias on and off for every process of a Python environment.

Two things go in its ``site-packages``: a ``.pth`` file, which Python runs whenever it starts, and
stubs for type checkers. They belong to no distribution, so upgrading surestep leaves them in place.
"""

import shutil
from pathlib import Path

from surestep.compat._stubs import stub_files

_HOOK = "surestep-alias.pth"
_STUBS = "langgraph-stubs"
_OWNER = "written-by-surestep"
# Later releases must go on accepting this call, since the file outlives the release that wrote it.
_HOOK_TEXT = """\
# Makes `import langgraph` give surestep. `surestep alias off` removes this file.
import surestep.compat; surestep.compat.install(children=False)
"""


def is_on(site_packages: Path) -> bool:
    return (site_packages / _HOOK).is_file()


def turn_on(site_packages: Path) -> None:
    """Raises `FileExistsError` if another package has installed stubs for LangGraph."""
    _remove_stubs(site_packages)
    stubs = site_packages / _STUBS
    stubs.mkdir()
    for name, text in {_OWNER: "", **stub_files()}.items():
        (stubs / name).parent.mkdir(parents=True, exist_ok=True)
        (stubs / name).write_text(text, encoding="utf-8")
    # A process that starts meanwhile must never find the file empty.
    draft = site_packages / f"{_HOOK}.new"
    draft.write_text(_HOOK_TEXT, encoding="utf-8")
    draft.replace(site_packages / _HOOK)


def turn_off(site_packages: Path) -> None:
    (site_packages / _HOOK).unlink(missing_ok=True)
    _remove_stubs(site_packages)


def _remove_stubs(site_packages: Path) -> None:
    if (site_packages / _STUBS / _OWNER).exists():
        shutil.rmtree(site_packages / _STUBS)
