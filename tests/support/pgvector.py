"""A throw-away Postgres cluster that has the extension pgvector.

Set PGVECTOR_BIN to the folder of such a server's programs, unless the usual server has it:

    micromamba create -p /opt/pgvector -c conda-forge postgresql pgvector
    export PGVECTOR_BIN=/opt/pgvector/bin

When the tests run as root, the user `nobody` must be able to read that folder.
"""

import os
from pathlib import Path

from tests.support.postgres import Cluster

MISSING = "No Postgres with pgvector was found: see tests/support/pgvector.py"


class VectorCluster(Cluster):
    def __init__(self, **settings):
        super().__init__(**settings)
        self._programs = Path(os.environ.get("PGVECTOR_BIN") or self._programs)

    def has_pgvector(self):
        return bool(self.execute("SELECT 1 FROM pg_available_extensions WHERE name = 'vector'"))
