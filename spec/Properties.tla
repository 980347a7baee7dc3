----------------------------- MODULE Properties -----------------------------
(* What the engine promises.  Broken.tla shows that each can fail.         *)
EXTENDS Engine

Thread == Load(store, Root)

-----------------------------------------------------------------------------
(* Determinism.  Whatever the schedule and the faults, the stored thread   *)
(* takes the steps of the sequential semantics, given the same inputs and  *)
(* answers, and the draws that were saved.  Steering is left out: what it  *)
(* does to a step depends on which tasks had finished.                     *)

Reference == INSTANCE Sequential WITH
    state   <- [step     |-> Thread.state.step,
                log      |-> Thread.state.log,
                input    |-> Thread.state.input,
                frontier |-> Thread.state.frontier],
    answers <- Thread.answers,
    ones    <- {o.path : o \in {o \in kept : o.draw = 1}}

Determinism == Reference!Spec

-----------------------------------------------------------------------------
(* Isolation.  No task reads a write made in its own step, at any depth.   *)

Underway == UNION {{<<r, t>> : t \in TasksIn(runs[r], "running")} :
                      r \in UNION {RunsOf(c) : c \in holders}}

\* Where the two paths part, they are in the same step.
Concurrent(a, b) ==
    \E depth \in DOMAIN a \cap DOMAIN b :
        /\ SubSeq(a, 1, depth - 1) = SubSeq(b, 1, depth - 1)
        /\ a[depth] # b[depth] /\ a[depth].step = b[depth].step

Isolation ==
    \A <<r, t>> \in Underway :
        \A write \in Range(runs[r].tasks[t].input) : ~Concurrent(write.by, Path(r, t))

-----------------------------------------------------------------------------
(* Exactly once.  A task is reported only once it is stored.  From then on *)
(* it never runs again, and its write ends up in the thread once.          *)

SavedBeforeShown == \A c \in Clients : Showable(c) \subseteq kept

NeverRunsAgain == \A <<r, t>> \in Underway : \A o \in kept : o.path # Path(r, t)

MergedAtMostOnce ==
    \A saved \in Range(store) :
        LET log == saved.state.log
        IN  \A i, j \in DOMAIN log : i < j /\ log[i].by # <<>> => log[i].by # log[j].by

\* New input keeps the writes of the outermost tasks that had finished.  It drops only those
\* inside a subgraph that had not, and earlier input that the graph had yet to take.
MayBeDropped(o) == o.path[1].step \in abandoned /\ (Len(o.path) > 1 \/ o.node = START)

MergedAtLeastOnce ==
    \A o \in kept :
        o.path[1].step <= Thread.state.step /\ ~MayBeDropped(o)
            => Range(o.writes) \subseteq Range(Thread.state.log)

-----------------------------------------------------------------------------
(* Answers.                                                                *)

\* Each call of interrupt() returned an answer that was addressed to it.
AnswersReachTheirQuestion ==
    \A o \in kept : \A n \in DOMAIN o.heard :
        o.heard[n].to = [path |-> o.path, number |-> n]

\* An answer stands once its task is saved, or has asked its next question.
AnswersStand ==
    [][\A a \in Thread.answers :
          \/ a \in Thread'.answers
          \/ a.to \in Thread.asked /\ \A o \in kept : o.path # a.to.path
          \/ Thread'.state.step > Thread.state.step]_vars

\* No call fails while a task that has used an answer is still running.
ApprovedTasksFinish ==
    \A r \in DOMAIN runs : Ending(runs[r]) = "failed" => Approved(runs[r]) = {}

-----------------------------------------------------------------------------
(* Progress.  Every call finishes, pauses, fails or reaches its limit,     *)
(* unless it is stopped first.  Cancel and Crash need never happen.        *)

Progress == \A c \in Clients : InCall(c) ~> ~InCall(c)

\* Part of that, which is cheap enough to check on every graph.
NeverStuck == \A c \in Clients : InCall(c) => ENABLED Work(c)

=============================================================================
