------------------------------ MODULE Ownership -----------------------------
(***************************************************************************)
(* How the SQLite and Postgres savers give one run a thread: the protocol  *)
(* of docs/storage-format.md.  Each client is a process.  Here a thread is *)
(* only a sequence of updates, and a run writes what it has read with one  *)
(* more: so a write from a stale view would lose some.                     *)
(*                                                                         *)
(* A lease says who should write, and a revision who can.  Time may pass   *)
(* between any two actions, which is all that a frozen process means.      *)
(***************************************************************************)
EXTENDS Naturals, Sequences

CONSTANTS Clients,
          Lease     \* in ticks of the database's clock

VARIABLES
    backend,    \* "sqlite" or "postgres"; it never changes
    store,      \* the thread
    revision,   \* new after each change, and None while the thread is empty
    token,      \* the owner that the lease names, or None
    age,        \* the ticks since that owner's last sign of life
    calls,      \* by client
    late,       \* a write that is in the network, and may arrive any number of times
    fresh,      \* a number that has never been used
    torn        \* history: see OwnersCanWrite

lease == <<token, age>>
vars  == <<backend, store, revision, lease, calls, late, fresh, torn>>

None == 0

\* `lapsed` is history: whether its lease has ever lapsed or been taken by force.
NoCall == [is |-> "none", token |-> None, seen |-> None, view |-> <<>>, lapsed |-> FALSE]

Init ==
    /\ store = <<>> /\ revision = None /\ token = None /\ age = 0
    /\ calls = [c \in Clients |-> NoCall] /\ late = {} /\ fresh = 1 /\ torn = FALSE

Named == {c \in Clients : calls[c].is # "none" /\ calls[c].token = token}

MarkLapsed == [c \in Clients |-> [calls[c] EXCEPT !.lapsed = @ \/ c \in Named]]

-----------------------------------------------------------------------------
(* The lease.  Where an action is not enabled, the client is refused.      *)

HasLapsed == age > Lease

\* On SQLite, the operating system says for certain when a process is dead.
IsFree == token = None \/ HasLapsed \/ (backend = "sqlite" /\ Named = {})

Owning(call) == [call EXCEPT !.is = "owning", !.seen = revision, !.view = store]

\* On SQLite the lease is in another file than the thread, so a claim has more steps.
Claim(c) ==
    LET call == [NoCall EXCEPT !.token = fresh]
    IN  /\ calls[c].is = "none" /\ IsFree
        /\ token' = fresh /\ age' = 0 /\ fresh' = fresh + 1
        /\ calls' = [calls EXCEPT ![c] =
               IF backend = "postgres" THEN Owning(call)
               ELSE [call EXCEPT !.is = IF Named = {} THEN "reading" ELSE "displacing"]]
        /\ UNCHANGED <<backend, store, revision, late, torn>>

Displace(c) ==
    /\ calls[c].is = "displacing" /\ calls' = [calls EXCEPT ![c].is = "reading"]
    /\ revision' = fresh /\ fresh' = fresh + 1
    /\ UNCHANGED <<backend, store, lease, late, torn>>

Read(c) ==
    /\ calls[c].is = "reading" /\ calls' = [calls EXCEPT ![c] = Owning(@)]
    /\ UNCHANGED <<backend, store, revision, lease, late, fresh, torn>>

Renew(c) ==
    /\ c \in Named /\ calls[c].is = "owning" /\ age' = 0
    /\ UNCHANGED <<backend, store, revision, token, calls, late, fresh, torn>>

Forget(c) ==
    /\ calls[c].is # "none" /\ calls' = [calls EXCEPT ![c] = NoCall]
    /\ torn' = (torn \/ calls[c].is = "displacing")
    /\ UNCHANGED <<backend, store, revision>>

Frees(c) == c \in Named

Release(c) ==
    /\ Forget(c) /\ UNCHANGED <<late, fresh>>
    /\ IF Frees(c) THEN token' = None /\ age' = 0 ELSE UNCHANGED lease

Evict ==
    /\ backend = "postgres" /\ token' = None /\ age' = 0 /\ calls' = MarkLapsed
    /\ UNCHANGED <<backend, store, revision, late, fresh, torn>>

Tick ==
    /\ age' = IF token = None \/ HasLapsed THEN age ELSE age + 1
    /\ calls' = IF HasLapsed' THEN MarkLapsed ELSE calls
    /\ torn' = (torn \/ (HasLapsed' /\ \E c \in Named : calls[c].is # "owning"))
    /\ UNCHANGED <<backend, store, revision, token, late, fresh>>

-----------------------------------------------------------------------------
(* Writes.  None of them looks at the clock.  The update None deletes,     *)
(* and is its owner's last.                                                *)

NewRevision(call) == fresh

Statement(c, update) ==
    [client |-> c, token |-> calls[c].token, seen |-> calls[c].seen, view |-> calls[c].view,
     update |-> update, to |-> IF update = None THEN None ELSE NewRevision(calls[c]),
     frees |-> FALSE]

\* A call's last write frees the thread as well.
LastStatement(c, update) == [Statement(c, update) EXCEPT !.frees = TRUE]

Result(s) == IF s.update = None THEN <<>> ELSE Append(s.view, s.update)

\* A statement whose reply was lost is sent again, and finds its own revision.
Passes(s) ==
    IF backend = "sqlite" THEN revision = s.seen
    ELSE token = s.token /\ revision \in {s.seen, s.to}

Execute(s) ==
    /\ Passes(s) /\ store' = Result(s) /\ revision' = s.to
    /\ IF s.frees /\ token = s.token THEN token' = None /\ age' = 0
       ELSE token' = token /\ age' = IF backend = "postgres" THEN 0 ELSE age
    /\ UNCHANGED backend

MayWrite(c) == calls[c].is = "owning" /\ Passes(Statement(c, fresh))

\* On Postgres, a copy of the statement may be left in the network.
Write(c, update, copied) ==
    LET s == Statement(c, update)
    IN  /\ calls[c].is = "owning" /\ Execute(s) /\ fresh' = fresh + 1
        /\ calls' = [calls EXCEPT ![c].seen = s.to, ![c].view = Result(s),
                                  ![c].is = IF update = None THEN "leaving" ELSE @]
        /\ (copied => backend = "postgres") /\ late' = IF copied THEN {s} ELSE late
        /\ torn' = (torn \/ (update = None /\ \E d \in Clients \ {c} : calls[d].is # "none"))

WriteLast(c, update, copied) ==
    LET s == LastStatement(c, update)
    IN  /\ calls[c].is = "owning" /\ Execute(s) /\ fresh' = fresh + 1
        /\ calls' = [calls EXCEPT ![c] = NoCall] /\ UNCHANGED torn
        /\ (copied => backend = "postgres") /\ late' = IF copied THEN {s} ELSE late

-----------------------------------------------------------------------------
(* Faults.                                                                 *)

Kill(c) == Forget(c) /\ UNCHANGED <<lease, late, fresh>>

\* The process dies, or gives up, with a write on its way.
WriteLate(c, s) ==
    /\ backend = "postgres" /\ calls[c].is = "owning" /\ Forget(c)
    /\ late' = {s} /\ fresh' = fresh + 1 /\ UNCHANGED lease

Arrive == \E s \in late : Execute(s) /\ UNCHANGED <<calls, late, fresh, torn>>

\* A copy of an old claim arrives.
ClaimLate(old) ==
    /\ backend = "postgres" /\ (IsFree \/ token = old) /\ token' = old /\ age' = 0
    /\ UNCHANGED <<backend, store, revision, calls, late, fresh, torn>>

-----------------------------------------------------------------------------

Sent == {calls[c] : c \in {c \in Clients : calls[c].is # "none"}} \cup late

Next ==
    \/ \E c \in Clients :
          \/ Claim(c) \/ Displace(c) \/ Read(c) \/ Renew(c) \/ Release(c) \/ Kill(c)
          \/ \E update \in {fresh, None} :
                \/ WriteLate(c, Statement(c, update))
                \/ \E copied \in BOOLEAN : Write(c, update, copied)
          \/ WriteLate(c, LastStatement(c, fresh))
          \/ \E copied \in BOOLEAN : WriteLast(c, fresh, copied)
    \/ Tick \/ Evict \/ Arrive
    \/ \E old \in Sent : ClaimLate(old.token)

Backends == {"sqlite", "postgres"}

Spec == backend \in Backends /\ Init /\ [][Next]_vars

\* Each write adds to the thread as it stands, or deletes it.
WritesBuildOnTheThread ==
    [][store' = <<>> \/ SubSeq(store', 1, Len(store') - 1) = store]_store

\* Why that is so: each revision stands for one content, wherever it is remembered.
Remembered ==
    {<<None, <<>>>>, <<revision, store>>} \cup {<<x.seen, x.view>> : x \in Sent}
        \cup {<<s.to, Result(s)>> : s \in late}

RevisionsNameOneContent ==
    \A a, b \in Remembered : a[1] < fresh /\ (a[1] = b[1] => a[2] = b[2])

Holders == {c \in Clients : MayWrite(c)} \cup {s.client : s \in {s \in late : Passes(s)}}

Abstract == INSTANCE Lock WITH holders <- Holders

\* Engine has no way to delete a thread, so nor has Lock.
Deletion == revision # None /\ revision' = None

RefinesLock == [][Deletion \/ Abstract!LockNext]_vars

\* An owner that keeps showing life is never refused.  On SQLite a lapsed owner can still beat
\* it to a write if a claim has died or lapsed between its steps, or the thread was deleted.
OwnersCanWrite ==
    backend = "postgres" \/ ~torn
        => \A c \in Clients : calls[c].is = "owning" /\ ~calls[c].lapsed => MayWrite(c)

\* A dead owner keeps a thread busy for a lease at most, and on SQLite not at all.
NeverStranded == Named = {} /\ (backend = "sqlite" \/ age > Lease) => IsFree

=============================================================================
