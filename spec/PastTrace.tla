------------------------------ MODULE PastTrace -----------------------------
(* Reads what past.py saw as actions of Past.                              *)
EXTENDS Past, Replay

\* A node says what it read.  A look reads some places again, as pairs of a place and its log.
Happens(e) ==
    CASE e[1] = "Input"  -> Input(e[2], Newest + 1)
      [] e[1] = "GoBack" -> GoBack(e[2])
      [] e[1] = "Edit"   -> Edit(e[2], Newest + 1)
      [] e[1] = "Around" -> EditAround(Newest + 1)
      [] e[1] = "Run"    -> LET here == At(Newest)
                            IN  /\ here.due = e[2] /\ here.log = e[3]
                                /\ here.due \in {2, 3} => here.notes = e[4]
                                /\ Run(Newest + 1)
      [] e[1] = "Look"   -> At(e[2]).log = e[3] /\ UNCHANGED vars

TraceInit == Rewind /\ remembers = Setting /\ Init

TraceNext == Consume(Happens(Event))

TraceView == <<trace, position>>

=============================================================================
