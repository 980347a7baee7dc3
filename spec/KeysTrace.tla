------------------------------ MODULE KeysTrace -----------------------------
(* Reads what keys.py saw as actions of Keys.                              *)
EXTENDS Keys, Replay

\* A step says what is stored after it.
Happens(e) ==
    CASE e[1] = "Finish"   -> Finish(e[2], e[3])
      [] e[1] = "Commit"   -> Commit /\ state' = e[2]
      [] e[1] = "Conflict" -> Conflicts /\ state = e[2] /\ UNCHANGED vars

TraceInit == Rewind /\ Init

TraceNext == Consume(Happens(Event))

TraceView == <<trace, position>>

=============================================================================
