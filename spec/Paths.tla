------------------------------- MODULE Paths -------------------------------
(***************************************************************************)
(* Every path that one run of a user's graph can take, if its routers are  *)
(* free to choose, and the rules that `surestep check --tlc` can check of  *)
(* two nodes A and B.                                                      *)
(***************************************************************************)
EXTENDS Frontier

CONSTANTS Graph,
          Outcomes,   \* Outcomes[n + 1] is the set of ways in which node n can end.
                      \* If its error handler stands in, the outcome's node is -1.
          A, B

VARIABLES f,
          done,       \* which of A and B have finished
          owed        \* whether A has finished, and B has not since

Due == {task.node : task \in Range(Plan(f))}

RECURSIVE Endings(_)
Endings(tasks) ==
    IF tasks = <<>> THEN {<<>>}
    ELSE {<<o>> \o rest : o \in Outcomes[Head(tasks).node + 1], rest \in Endings(Tail(tasks))}

\* No rule counts Sends, and with one for each target the model stays finite.
Distinct(sends) ==
    LET nodes == Sorted({send.node : send \in Range(sends)})
    IN  [i \in 1..Len(nodes) |-> [node |-> nodes[i], arg |-> 0]]

Init == f = Enter(NothingDue) /\ done = {} /\ owed = FALSE

Next ==
    /\ ~IsIdle(f)
    /\ \E outcomes \in Endings(Plan(f)) :
        LET ran == {o.node : o \in Range(outcomes)}
        IN  /\ f' = [Advance(Graph, f, outcomes) EXCEPT !.sends = Distinct(@)]
            /\ done' = done \cup (ran \cap {A, B})
            /\ owed' = (A \in ran \/ (owed /\ B \notin ran))

AlwaysBefore == B \in Due => A \in done
AlwaysAfter  == IsIdle(f) => ~owed
NeverBoth    == ~({A, B} \subseteq done \cup Due)

=============================================================================
