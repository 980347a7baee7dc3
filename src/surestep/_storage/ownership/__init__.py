"""One run owns a thread at a time, by one rule for every saver."""

from surestep._storage.ownership.owner import Owner
from surestep._storage.ownership.rival import Rival
from surestep._storage.ownership.rule import LEASE, IfBusy, acquire, if_busy_of

__all__ = ["LEASE", "IfBusy", "Owner", "Rival", "acquire", "if_busy_of"]
