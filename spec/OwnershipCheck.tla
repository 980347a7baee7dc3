--------------------------- MODULE OwnershipCheck ---------------------------
(* Bounds Ownership, for TLC.                                              *)
EXTENDS Ownership, FiniteSets

CONSTANT Numbers    \* how many claims, writes and evictions there may be in all

Bounded == fresh <= Numbers + 1 /\ Cardinality(late) <= 2

\* For broken/.  Each replaces the definition that its config names.

OneStampPerHold(hold) == hold.token

SameToken(hold) == hold.token

FenceByWriterAlone(hold) == writer = hold.seen

FreeOnlyIfReleased == holder = None

=============================================================================
