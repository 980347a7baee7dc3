-------------------------------- MODULE Lock --------------------------------
(***************************************************************************)
(* All that the engine assumes of owning a thread.  Engine is built on     *)
(* these actions, and Ownership refines LockSpec.                          *)
(*                                                                         *)
(* A holder is a client that has read the store as it stands, and may      *)
(* change it.  Safety does not need there to be only one: whoever changes  *)
(* the store puts the others out.  So no promise rests on a clock.         *)
(***************************************************************************)
CONSTANT Clients    \* positive numbers

VARIABLES store, holders

Acquire(c) == UNCHANGED store /\ \E others \in SUBSET holders : holders' = others \cup {c}

Holds(c) == c \in holders

\* The caller says what store' is.
Change(c) == Holds(c) /\ holders' = {c}

Lose(some) == UNCHANGED store /\ holders' = holders \ some

\* A call's last write may free the thread too.  That is Change and Lose, with nothing between.
ChangeAndLeave(c) == Holds(c) /\ holders' = {}

LockNext ==
    \/ \E c \in Clients : Acquire(c) \/ Change(c) \/ ChangeAndLeave(c)
    \/ \E some \in SUBSET Clients : Lose(some)

LockSpec == [][LockNext]_<<store, holders>>

=============================================================================
