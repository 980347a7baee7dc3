--------------------------- MODULE OwnershipTrace ---------------------------
(***************************************************************************)
(* Reads what leases.py saw as actions of Ownership.  An event is          *)
(* <<action, client, update, whether it worked, the thread afterwards>>.   *)
(* A refusal must be one that the specification calls for.                 *)
(***************************************************************************)
EXTENDS Ownership, Replay

Happens(action, c, update) ==
    CASE action = "Claim"      -> Claim(c)
      [] action = "Renew"      -> Renew(c)
      [] action = "Write"      -> Write(c, update, FALSE)
      [] action = "WriteTwice" -> Write(c, update, TRUE)
      [] action = "WriteLast"  -> WriteLast(c, update, backend = "postgres")
      [] action = "WriteLate"  -> WriteLate(c, Statement(c, update))
      [] action = "Arrive"     -> Arrive
      [] action = "ClaimLate"  -> ClaimLate(calls[c].token)
      [] action = "Release"    -> Release(c)
      [] action = "Evict"      -> Evict
      [] action = "Tick"       -> Tick
      [] action = "Kill"       -> Kill(c)

IsRefused(action, c) ==
    /\ CASE action = "Claim"     -> ~IsFree
         [] action = "ClaimLate" -> ~IsFree /\ c \notin Named
         [] action = "Renew"     -> c \notin Named
         [] action = "Arrive"    -> \A s \in late : ~Passes(s)
         [] OTHER                -> ~MayWrite(c)
    /\ UNCHANGED vars

TraceInit == Rewind /\ backend = Setting /\ Init

\* A claim that has been granted has taken all of its steps.
TraceNext ==
    IF \E c \in Clients : calls[c].is \in {"displacing", "reading"}
    THEN Unseen(\E c \in Clients : Displace(c) \/ Read(c))
    ELSE Consume(/\ IF Event[4] THEN Happens(Event[1], Event[2], Event[3])
                                ELSE IsRefused(Event[1], Event[2])
                 /\ store' = Event[5])

TraceView == <<trace, position, vars>>

=============================================================================
