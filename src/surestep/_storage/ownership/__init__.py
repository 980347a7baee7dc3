"""One run owns a thread at a time, by one rule for every saver."""

from surestep._storage.ownership.heartbeat import Lease, LeaseDatabase, Renewal, let_lapse
from surestep._storage.ownership.owner import Owner, owner_of
from surestep._storage.ownership.rival import Rival
from surestep._storage.ownership.rule import LEASE, IfBusy, acquire, if_busy_of

__all__ = [
    "LEASE",
    "IfBusy",
    "Lease",
    "LeaseDatabase",
    "Owner",
    "Renewal",
    "Rival",
    "acquire",
    "if_busy_of",
    "let_lapse",
    "owner_of",
]
