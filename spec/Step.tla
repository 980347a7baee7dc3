-------------------------------- MODULE Step --------------------------------
(***************************************************************************)
(* A checkpoint, and the functions that change one: _core/step.py and      *)
(* _core/handback.py.                                                      *)
(***************************************************************************)
EXTENDS Nodes

NewState ==
    [step     |-> -2,
     log      |-> <<>>,
     input    |-> <<>>,        \* what the entry has yet to take
     frontier |-> NothingDue,
     wrote    |-> <<>>]        \* in a subgraph, the writes of its own nodes

Begun(s, input) ==
    [s EXCEPT !.step = @ + 1, !.input = input, !.frontier = Enter(@)]

Planned(s) == Gather(Plan(s.frontier), LAMBDA due : <<TaskAt(s.step + 1, due)>>)

InputOf(s, task) ==
    CASE task.node = START -> s.input
      [] task.send > 0     -> s.frontier.sends[task.send].arg
      [] OTHER             -> s.log

Committed(g, ns, s, outcomes) ==
    LET Own(o) == IF ns = <<>> \/ o.node = START THEN <<>> ELSE o.writes
    IN  [step     |-> s.step + 1,
         log      |-> s.log \o Gather(outcomes, LAMBDA o : o.writes),
         input    |-> <<>>,
         frontier |-> Advance(g, s.frontier, outcomes),
         wrote    |-> s.wrote \o Gather(outcomes, Own)]

\* A command is the caller's [update, goto].
NoCommand == [update |-> <<>>, goto |-> {}]

Steered(g, s, command) ==
    [s EXCEPT !.log = @ \o command.update, !.frontier = Redirect(g, @, command.goto)]

\* A subgraph's log begins with its parent's, unless it was sent its input.
HandBack(task, final) == IF task.send > 0 THEN final.log ELSE final.wrote

=============================================================================
