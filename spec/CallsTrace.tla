------------------------------ MODULE CallsTrace ----------------------------
(* Reads what calls.py saw as actions of Calls.                            *)
EXTENDS Calls, Replay

Happens(e) ==
    CASE e[1] = "Attempt" -> Attempt(e[2])
      [] e[1] = "Run"     -> Run(e[2]) /\ runs' = e[3] /\ memory[e[2]] = e[4]
      [] e[1] = "Save"    -> Save(e[2]) /\ saved'[e[2]] = e[3]
      [] e[1] = "Give"    -> Give(e[2]) /\ given'[e[2]] = e[3]
      [] e[1] = "Finish"  -> Finish /\ outcome' = e[2]
      [] e[1] = "Commit"  -> Commit /\ log' = e[2]

TraceInit == Rewind /\ kind = Setting /\ Init

TraceNext == Consume(Happens(Event)) \/ Unseen(\E i \in Calls : GiveUp(i))

TraceView == <<trace, position, vars>>

=============================================================================
