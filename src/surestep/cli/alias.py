"""``surestep alias``."""

import argparse
import sys
import sysconfig
from pathlib import Path
from typing import Any

from surestep.cli import CommandError


def register(commands: Any) -> None:
    summary = "make `import langgraph` give surestep in every process of this Python environment"
    parser = commands.add_parser("alias", help=summary, description=summary)
    parser.add_argument(
        "action", choices=("on", "off", "status"), help="status exits with 1 if the alias is off"
    )
    parser.set_defaults(run=_alias)


def _alias(arguments: argparse.Namespace) -> int:
    from surestep.compat import _environment

    site_packages = Path(sysconfig.get_path("purelib"))
    was_on = _environment.is_on(site_packages)
    try:
        if arguments.action == "on":
            _environment.turn_on(site_packages)
        elif arguments.action == "off":
            _environment.turn_off(site_packages)
    except FileExistsError as error:
        raise CommandError(
            f"{error.filename} is another package's. Uninstall that package, and try again."
        ) from error
    except OSError as error:
        raise CommandError(
            f"Cannot change {site_packages}: {error.strerror}. Run this command as the user who "
            "installs packages there, or use a virtual environment."
        ) from error
    is_on = _environment.is_on(site_packages)
    print(f"The alias is {'on' if is_on else 'off'} in {sys.prefix}.")
    if is_on != was_on:
        print("Restart the servers, workers, notebook kernels and editors that use it.")
    return int(arguments.action == "status" and not is_on)
