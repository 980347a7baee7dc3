------------------------------- MODULE Paths -------------------------------
(***************************************************************************)
(* Every path that the runs of one thread can take through a user's graph, *)
(* if its routers are free to choose, and the rules that                   *)
(* `surestep check --tlc` can check of two nodes A and B.                  *)
(*                                                                         *)
(* The paths include every real run up to the end of the first step that   *)
(* has an opaque node, provided that Outcomes has every way in which each  *)
(* other node can end.  Several Sends to a node are one task here, so the  *)
(* outcomes of a node that can be sent to must be closed under union.      *)
(***************************************************************************)
EXTENDS Frontier

CONSTANTS Graph,
          Outcomes,   \* Outcomes[n + 1] is the set of ways in which node n can end.
                      \* If its error handler stands in, the outcome's node is -1.
          Opaque,     \* The nodes whose outcomes are only declared, and may be others.
          A, B

VARIABLES f,
          finished,   \* whether A has finished, in this run or an earlier one
          started,    \* which of A and B have started in this run
          owed,       \* whether A has finished in this run, and B has not since
          doubted     \* the opaque nodes of the last step

Due == {task.node : task \in Range(Plan(f))}

RECURSIVE Endings(_)
Endings(tasks) ==
    IF tasks = <<>> THEN {<<>>}
    ELSE {<<o>> \o rest : o \in Outcomes[Head(tasks).node + 1], rest \in Endings(Tail(tasks))}

\* No rule counts Sends, and with one for each target the model stays finite.
Distinct(sends) ==
    LET nodes == Sorted({send.node : send \in Range(sends)})
    IN  [i \in 1..Len(nodes) |-> [node |-> nodes[i], arg |-> 0]]

Init == f = Enter(NothingDue) /\ finished = FALSE /\ started = {} /\ owed = FALSE /\ doubted = {}

Step ==
    /\ ~IsIdle(f)
    /\ \E outcomes \in Endings(Plan(f)) :
        LET ran == {o.node : o \in Range(outcomes)}
        IN  /\ f' = [Advance(Graph, f, outcomes) EXCEPT !.sends = Distinct(@)]
            /\ finished' = (finished \/ A \in ran)
            /\ started' = started \cup (Due \cap {A, B})
            /\ owed' = (A \in ran \/ (owed /\ B \notin ran))
            /\ doubted' = Due \cap Opaque

\* New input may come at any time.  Joins and deferred nodes carry over.
NewInput == f' = Enter(f) /\ started' = {} /\ owed' = FALSE /\ doubted' = {} /\ UNCHANGED finished

Next == Step \/ NewInput

AlwaysBefore == B \in Due => finished
AlwaysAfter  == IsIdle(f) => ~owed
NeverBoth    == ~({A, B} \subseteq started \cup Due)

\* A rule is proved only if no opaque node can change its verdict.  Once A has
\* finished, nothing can break AlwaysBefore.
NoDoubt        == doubted = {}
NoDoubtBeforeA == doubted = {} \/ finished

=============================================================================
