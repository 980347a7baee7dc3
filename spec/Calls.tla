-------------------------------- MODULE Calls -------------------------------
(***************************************************************************)
(* One task that makes calls, and is run again after retries, pauses,      *)
(* failures and crashes: _engine/tasks/calls.py, _engine/threads/          *)
(* locating.py.  Each run of a call gives a result that no other run does. *)
(* The task writes what it was given, to its own graph or, with            *)
(* Command.PARENT, to the one around it.                                   *)
(***************************************************************************)
EXTENDS Naturals, Sequences

CONSTANTS Count,    \* how many calls the task makes
          Runs      \* how many times they may run, in all

VARIABLES
    kind,       \* of the calls; it never changes
    saved,      \* by call: its stored result
    memory,     \* by call: what a subgraph with a checkpointer of its own remembers of it
    outcome,    \* the task's stored writes, or <<>>
    log,        \* the thread's state
    isRetry,    \* whether a retry policy began this attempt
    ended,      \* by call: its result in this attempt
    given,      \* by call: what the task has been given in this attempt
    runs,
    kept        \* history: by call, each result that was stored and not given up

attempt == <<isRetry, ended, given>>
vars    == <<kind, saved, memory, outcome, log, attempt, runs, kept>>

Kinds == {"task", "tool", "subgraph", "remembering"}

Calls   == 1..Count
None    == 0
Nothing == [i \in Calls |-> None]

Init ==
    /\ saved = Nothing /\ memory = [i \in Calls |-> <<>>] /\ outcome = <<>> /\ log = <<>>
    /\ isRetry = FALSE /\ ended = Nothing /\ given = Nothing
    /\ runs = 0 /\ kept = [i \in Calls |-> {}]

\* Whatever ended the last attempt, only what is stored is left of it.
Attempt(retry) ==
    /\ outcome = <<>> /\ isRetry' = retry /\ ended' = Nothing /\ given' = Nothing
    /\ UNCHANGED <<kind, saved, memory, outcome, log, runs, kept>>

IsRecorded(i) == saved[i] # None

Run(i) ==
    /\ ended[i] = None /\ ~IsRecorded(i)
    /\ runs' = runs + 1 /\ ended' = [ended EXCEPT ![i] = runs']
    /\ UNCHANGED <<kind, saved, memory, outcome, log, isRetry, given, kept>>

Save(i) ==
    /\ ended[i] \notin {None, saved[i]}
    /\ saved' = [saved EXCEPT ![i] = ended[i]] /\ kept' = [kept EXCEPT ![i] = @ \cup {ended[i]}]
    /\ memory' = IF kind = "remembering" THEN [memory EXCEPT ![i] = Append(@, ended[i])] ELSE memory
    /\ UNCHANGED <<kind, outcome, log, attempt, runs>>

\* An attempt may have failed for what a subgraph returned, so a retry calls it afresh.
StartsAfresh == kind = "subgraph"

GiveUp(i) ==
    /\ isRetry /\ StartsAfresh /\ ended[i] = None /\ given[i] = None
    /\ saved' = [saved EXCEPT ![i] = None] /\ kept' = [kept EXCEPT ![i] = {}]
    /\ UNCHANGED <<kind, memory, outcome, log, attempt, runs>>

ResultOf(i) == saved[i]

Give(i) ==
    /\ given[i] = None /\ ResultOf(i) # None /\ given' = [given EXCEPT ![i] = ResultOf(i)]
    /\ UNCHANGED <<kind, saved, memory, outcome, log, isRetry, ended, runs, kept>>

\* Writes that are handed up are saved in each graph that they pass through.
Finish ==
    /\ \A i \in Calls : given[i] # None
    /\ outcome' = given /\ UNCHANGED <<kind, saved, memory, log, attempt, runs, kept>>

IsDue == log = <<>>

Commit ==
    /\ outcome # <<>> /\ IsDue /\ log' = log \o outcome
    /\ UNCHANGED <<kind, saved, memory, outcome, attempt, runs, kept>>

Next ==
    \/ \E retry \in BOOLEAN : Attempt(retry)
    \/ \E i \in Calls : (runs < Runs /\ Run(i)) \/ Save(i) \/ GiveUp(i) \/ Give(i)
    \/ Finish \/ Commit

Spec == kind \in Kinds /\ Init /\ [][Next]_vars

-----------------------------------------------------------------------------

SavedCallsNeverRunAgain == \A i \in Calls : ended[i] # None => kept[i] \subseteq {ended[i]}

\* So every attempt, before a crash or after, builds on the same results.
CallersGetWhatIsSaved == \A i \in Calls : given[i] \in {None} \cup kept[i]

ResultsAreMergedOnce == log \in {<<>>, saved}

EachCallIsRememberedOnce ==
    kind = "remembering" =>
        \A i \in Calls : memory[i] = IF saved[i] = None THEN <<>> ELSE <<saved[i]>>

-----------------------------------------------------------------------------
\* For broken/.  Each replaces the definition that its config names.

RecordedUnlessRetrying(i) == saved[i] # None /\ ~isRetry

ResultAtOnce(i) == IF ended[i] = None THEN saved[i] ELSE ended[i]

Always == TRUE

=============================================================================
