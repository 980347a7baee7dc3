-------------------------------- MODULE Past --------------------------------
(***************************************************************************)
(* Going back: replay, fork and update_state.  See _core/lineage.py.  The  *)
(* graph is a chain with a subgraph in the middle:                         *)
(*                                                                         *)
(*       1 -> [ 2 -> 3 ] -> 4                                              *)
(*                                                                         *)
(* Each node adds to `log`, which both graphs have.  Those inside also add *)
(* to `notes`, which only the subgraph has, and which it may remember from *)
(* call to call.  A place is a checkpoint of either graph, and is known by *)
(* its position in the history.  No two writes are the same.               *)
(***************************************************************************)
EXTENDS Naturals, Sequences

CONSTANT Places     \* how many there may be

VARIABLES remembers,    \* never changes
          history

vars == <<remembers, history>>

Done == 5

Empty ==
    [parent |-> 0,
     due    |-> Done,
     log    |-> <<>>,
     outer  |-> <<>>,     \* the log as the outer graph has it
     notes  |-> <<>>,
     isInner |-> FALSE,   \* whether a step of the subgraph made it
     left   |-> {},       \* the places on the branches that this one has left
     wrote  |-> <<>>]

At(p) == IF p = 0 THEN Empty ELSE history[p]

Newest == Len(history)

Init == history = <<>>

Leaving(p) == At(p).left \cup (p + 1..Newest)

\* A subgraph that remembers has one namespace for all branches, so it must pass over some.
Recall(left) ==
    LET known == {p \in DOMAIN history \ left : history[p].isInner}
    IN  IF ~remembers \/ known = {} THEN <<>>
        ELSE history[CHOOSE p \in known : \A q \in known : q <= p].notes

Store(place) == history' = Append(history, place)

\* Add a child of place p, at which `due` is due.
Add(p, due, log, wrote, isInner) ==
    LET old == At(p)
    IN  /\ Store([parent |-> p, due |-> due, log |-> log \o wrote, wrote |-> wrote,
                  outer |-> IF due = 3 THEN old.outer ELSE log \o wrote,
                  notes |-> IF isInner THEN old.notes \o wrote
                            ELSE IF due = 2 THEN Recall(Leaving(p)) ELSE old.notes,
                  isInner |-> isInner, left |-> Leaving(p)])
        /\ UNCHANGED remembers

\* invoke(input), at the newest place or at one that is named.  It abandons the subgraph's step.
Input(p, value) == Add(p, 1, At(p).outer, <<value>>, FALSE)

\* invoke(None) at a place that is named.
GoBack(p) == At(p).due # Done /\ Add(p, At(p).due, At(p).log, <<>>, FALSE)

\* update_state, as the node before the one that is due.
Edit(p, value) == Add(p, At(p).due, At(p).log, <<value>>, At(p).due = 3)

\* update_state at the outer graph's newest checkpoint, while the subgraph is half done.  That
\* leaves no branch: the call is abandoned as by new input, and what it learnt is remembered.
EditAround(value) == At(Newest).due = 3 /\ Add(Newest, 2, At(Newest).outer, <<value>>, FALSE)

Run(value) ==
    LET here == At(Newest)
    IN  here.due # Done /\ Add(Newest, here.due + 1, here.log, <<value>>, here.due \in {2, 3})

Next ==
    /\ Newest < Places
    /\ \/ Run(Newest + 1) \/ Input(Newest, Newest + 1) \/ EditAround(Newest + 1)
       \/ \E p \in DOMAIN history : GoBack(p) \/ Edit(p, Newest + 1) \/ Input(p, Newest + 1)

Spec == remembers \in BOOLEAN /\ Init /\ [][Next]_vars

-----------------------------------------------------------------------------

HistoryNeverChanges == [][SubSeq(history', 1, Newest) = history]_vars

\* What the subgraph wrote on the way to a place.
RECURSIVE NotesUpTo(_)
NotesUpTo(p) ==
    IF p = 0 \/ (~remembers /\ At(p).due = 2) THEN <<>>
    ELSE NotesUpTo(At(p).parent) \o IF At(p).isInner THEN At(p).wrote ELSE <<>>

RECURSIVE WritesUpTo(_)
WritesUpTo(p) == IF p = 0 THEN {} ELSE WritesUpTo(At(p).parent) \cup {p}

\* A branch sees nothing of the one that it left, and its subgraph forgets nothing of its own.
BranchesAreApart ==
    LET here == At(Newest)
    IN  /\ \A n \in DOMAIN here.log : here.log[n] \in WritesUpTo(Newest)
        /\ here.due \in {2, 3} => here.notes = NotesUpTo(Newest)

-----------------------------------------------------------------------------
\* For broken/.  Each replaces the definition that its config names.

LeavingOnlyTheLast(p) == p + 1..Newest

StoreOverTheParent(place) ==
    history' = IF place.parent < Newest /\ place.parent > 0
               THEN [history EXCEPT ![place.parent] = place] ELSE Append(history, place)

=============================================================================
