--------------------------- MODULE OwnershipTrace ---------------------------
(***************************************************************************)
(* Reads what holds.py saw as actions of Ownership.  An event is           *)
(* <<action, client, update, whether it worked, the thread afterwards>>.   *)
(* A refusal must be one that the specification calls for.                 *)
(***************************************************************************)
EXTENDS Ownership, Replay

Happens(action, c, update) ==
    CASE action = "Claim"          -> Claim(c)
      [] action = "Write"          -> Write(c, update)
      [] action = "Release"        -> Release(c)
      [] action = "Reclaim"        -> Reclaim(c)
      [] action = "Delete"         -> Delete(c)
      [] action = "Evict"          -> Evict
      [] action = "Kill"           -> Kill(c)
      [] action = "Disconnect"     -> Disconnect(c)
      [] action = "DeleteLockFile" -> DeleteLockFile

IsRefused(action, c) ==
    \/ action \in {"Claim", "Reclaim"} /\ ~IsFree /\ UNCHANGED vars
    \/ action = "Delete" /\ ~MayDelete(c) /\ UNCHANGED vars
    \/ action = "Write" /\ ~MayWrite(c) /\ UNCHANGED vars
    \/ action = "Reclaim" /\ GiveUp(c)

TraceInit == Rewind /\ backend = Setting /\ Init

TraceNext ==
    Consume(/\ IF Event[4] THEN Happens(Event[1], Event[2], Event[3])
                           ELSE IsRefused(Event[1], Event[2])
            /\ content' = Event[5])

TraceView == <<trace, position, vars>>

=============================================================================
