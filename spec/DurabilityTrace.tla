--------------------------- MODULE DurabilityTrace --------------------------
(* Reads what durability.py saw as actions of Durability.                  *)
EXTENDS Durability, Replay

Happens(e) ==
    CASE e[1] = "Open"       -> Open(e[2], e[3]) /\ saved = e[4]
      [] e[1] = "Start"      -> Start /\ step = e[2]
      [] e[1] = "Use"        -> phase = "running" /\ answered /\ UNCHANGED vars
      [] e[1] = "Save"       -> Save(e[2])
      [] e[1] = "SaveAnswer" -> SaveAnswer
      [] e[1] = "Show"       -> Show /\ shown' = e[2]
      [] e[1] = "Return"     -> Return
      [] e[1] = "Crash"      -> Crash

TraceInit == Rewind /\ Init

TraceNext == Consume(Happens(Event)) \/ Unseen(Opened \/ Commit \/ Proceed \/ Close)

TraceView == <<trace, position, vars>>

=============================================================================
