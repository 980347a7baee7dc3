"""``python -m surestep``."""

from surestep.cli import main

raise SystemExit(main())
