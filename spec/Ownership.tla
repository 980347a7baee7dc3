------------------------------ MODULE Ownership -----------------------------
(***************************************************************************)
(* How the built-in savers give one run a thread: checkpoint/_hold.py and  *)
(* the three backends.  Each client is a process.  Here a thread is only a *)
(* sequence of updates, and a run writes what it loaded with one more: so  *)
(* a write from a stale view would lose some.                              *)
(*                                                                         *)
(*   memory    a dict names the holder                                     *)
(*   sqlite    a lock on a file does.  The file can be deleted, so a write *)
(*             must also find the thread as its hold last saw it.          *)
(*   postgres  a row does, for as long as the holder's presence connection *)
(*             lives.  A statement may run after its sender has given up.  *)
(***************************************************************************)
EXTENDS Naturals, Sequences

CONSTANT Clients

VARIABLES
    backend,    \* never changes
    content,    \* the thread
    holder,     \* the token of the hold that has it, or None
    alive,      \* whether that hold's presence lives
    writer,     \* a number that the last change left, or None if it is empty
    holds,      \* by client: its Session
    late,       \* statements that have been sent, and may yet run
    fresh       \* a number that has never been used

row  == <<holder, alive, writer>>
vars == <<backend, content, row, holds, late, fresh>>

None == 0

NoHold == [is |-> "none", token |-> None, seen |-> None, view |-> <<>>]

Init ==
    /\ content = <<>> /\ holder = None /\ alive = FALSE /\ writer = None
    /\ holds = [c \in Clients |-> NoHold] /\ late = {} /\ fresh = 1

IsFree == holder = None \/ ~alive

\* "lost" is history: the hold believes itself held, but a fault has ended it.
Believes(c) == holds[c].is \in {"held", "lost"}

Lose(token) ==
    [c \in Clients |-> IF holds[c].is = "held" /\ holds[c].token = token
                       THEN [holds[c] EXCEPT !.is = "lost"] ELSE holds[c]]

-----------------------------------------------------------------------------
(* What the store does.                                                    *)

Acquire(token) == IsFree /\ holder' = token /\ alive' = TRUE /\ UNCHANGED writer

Free(token) ==
    /\ IF holder = token THEN holder' = None /\ alive' = FALSE ELSE UNCHANGED <<holder, alive>>
    /\ UNCHANGED writer

Fence(hold) ==
    CASE backend = "memory"   -> TRUE
      [] backend = "sqlite"   -> writer = hold.seen
      [] backend = "postgres" -> writer = hold.seen /\ holder = hold.token /\ alive

\* On SQLite two may believe that they hold the thread, so each write must show.
Stamp(hold) == IF backend = "sqlite" THEN fresh ELSE hold.token

Add(hold, update) ==
    /\ Fence(hold)
    /\ content' = Append(hold.view, update) /\ writer' = Stamp(hold)
    /\ UNCHANGED <<holder, alive>>

-----------------------------------------------------------------------------
(* What a client does.  Where one of these is not enabled, it raises       *)
(* ThreadBusyError.                                                        *)

Claim(c) ==
    /\ ~Believes(c) /\ Acquire(fresh) /\ fresh' = fresh + 1
    /\ holds' = [holds EXCEPT ![c] =
                    [is |-> "held", token |-> fresh, seen |-> writer, view |-> content]]
    /\ UNCHANGED <<backend, content, late>>

MayWrite(c) == Believes(c) /\ Fence(holds[c])

Write(c, update) ==
    /\ Believes(c) /\ Add(holds[c], update) /\ fresh' = fresh + 1
    /\ holds' = [holds EXCEPT ![c].seen = writer', ![c].view = content']
    /\ UNCHANGED <<backend, late>>

Release(c) ==
    /\ Believes(c) /\ Free(holds[c].token)
    /\ holds' = [holds EXCEPT ![c].is = "released"]
    /\ UNCHANGED <<backend, content, late, fresh>>

IsUnchanged(hold) == writer = hold.seen

\* A new one, so that a late release of the old hold cannot end this one.
NextToken(hold) == fresh

Reclaim(c) ==
    /\ holds[c].is = "released" /\ IsUnchanged(holds[c])
    /\ Acquire(NextToken(holds[c])) /\ fresh' = fresh + 1
    /\ holds' = [holds EXCEPT ![c].is = "held", ![c].token = holder']
    /\ UNCHANGED <<backend, content, late>>

\* It had to take the thread to see that it has changed, and lets go again.
GiveUp(c) ==
    /\ holds[c].is = "released" /\ IsFree /\ ~IsUnchanged(holds[c])
    /\ Free(holder) /\ UNCHANGED <<backend, content, holds, late, fresh>>

\* On SQLite a process knows of its own holds, with or without the lock file.
MayDelete(c) == IsFree /\ ~(backend = "sqlite" /\ Believes(c))

\* delete_thread: a claim, a write and a release.
Delete(c) ==
    /\ MayDelete(c) /\ content' = <<>> /\ holder' = None /\ alive' = FALSE /\ writer' = None
    /\ UNCHANGED <<backend, holds, late, fresh>>

\* A thread that is empty and has no holder has no row to change.
Evict ==
    /\ backend = "postgres" /\ holder' = None /\ alive' = FALSE
    /\ writer' = IF holder = None /\ writer = None THEN None ELSE fresh
    /\ fresh' = fresh + 1 /\ holds' = Lose(holder)
    /\ UNCHANGED <<backend, content, late>>

-----------------------------------------------------------------------------
(* Faults.                                                                 *)

Releasing(c) == {s \in late : s.does = "release" /\ s.client = c}

\* Whether the thread's holder is one of the client's, present or past.
IsHolder(c) == holder \in {holds[c].token} \cup {s.hold.token : s \in Releasing(c)}

\* kill -9.  The kernel frees its lock, and the server ends its presence.
Kill(c) ==
    /\ backend # "memory" /\ alive' = (alive /\ ~IsHolder(c))
    /\ holds' = [holds EXCEPT ![c] = NoHold]
    /\ UNCHANGED <<backend, content, holder, writer, late, fresh>>

Disconnect(c) ==
    /\ backend = "postgres" /\ alive' = (alive /\ ~IsHolder(c))
    /\ holds' = IF IsHolder(c) THEN Lose(holder) ELSE holds
    /\ UNCHANGED <<backend, content, holder, writer, late, fresh>>

DeleteLockFile ==
    /\ backend = "sqlite" /\ Free(holder) /\ holds' = Lose(holder)
    /\ UNCHANGED <<backend, content, late, fresh>>

Statement(does, c, update) == [does |-> does, client |-> c, hold |-> holds[c], update |-> update]

\* The statement fails, and is tried again in the background.
ReleaseLate(c) ==
    /\ backend = "postgres" /\ Believes(c)
    /\ late' = late \cup {Statement("release", c, None)}
    /\ holds' = [holds EXCEPT ![c].is = "released"]
    /\ UNCHANGED <<backend, content, row, fresh>>

\* The connection drops during a write.  The run ends, not knowing its fate.
WriteLate(c, update) ==
    /\ backend = "postgres" /\ Believes(c)
    /\ late' = late \cup {Statement("write", c, update), Statement("release", c, None)}
    /\ holds' = [holds EXCEPT ![c] = NoHold]
    /\ UNCHANGED <<backend, content, row, fresh>>

Arrive(s) ==
    /\ late' = late \ {s}
    /\ IF s.does = "release" THEN Free(s.hold.token) /\ UNCHANGED content
       ELSE IF Fence(s.hold) THEN Add(s.hold, s.update)
       ELSE UNCHANGED <<content, row>>
    /\ UNCHANGED <<backend, holds, fresh>>

-----------------------------------------------------------------------------

Next ==
    \/ \E c \in Clients :
          \/ Claim(c) \/ Write(c, c) \/ Release(c) \/ Reclaim(c) \/ GiveUp(c) \/ Delete(c)
          \/ Kill(c) \/ Disconnect(c) \/ ReleaseLate(c) \/ WriteLate(c, c)
    \/ Evict \/ DeleteLockFile
    \/ \E s \in late : Arrive(s)

Spec == backend \in {"memory", "sqlite", "postgres"} /\ Init /\ [][Next]_vars

\* Each write adds to the thread as it stands.  Only Delete takes anything away.
NoUpdateIsLost ==
    [][\/ UNCHANGED content
       \/ \E c \in Clients : content' = Append(content, c) \/ Delete(c)]_vars

\* Only a fault or an eviction ends a hold early.  Until then it can write.
HoldsAreExclusive ==
    \A c \in Clients : holds[c].is = "held" => holder = holds[c].token /\ alive

\* On Postgres, a hold that has lost its connection or been evicted cannot.
LostHoldsAreFenced ==
    backend = "postgres" => \A c \in Clients : holds[c].is = "lost" => ~MayWrite(c)

\* There is no lease to wait out: a thread is busy only while a live process has it.
NeverStranded ==
    ~IsFree => \E c \in Clients : holds[c].is = "held" \/ Releasing(c) # {}

=============================================================================
