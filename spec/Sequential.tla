----------------------------- MODULE Sequential -----------------------------
(***************************************************************************)
(* What a graph means.  Tasks run one at a time, in merge order, and a     *)
(* subgraph runs to its end like a function call.  There is no storage,    *)
(* no scheduling and no failure.  Engine must refine this.                 *)
(***************************************************************************)
EXTENDS Nodes

VARIABLES graph,
          state,     \* [step, log, input, frontier]
          answers,   \* those that have been given for the step that is due
          ones       \* the paths of the tasks whose draw is 1

vars == <<graph, state, answers, ones>>

Empty == [step |-> -2, log |-> <<>>, input |-> <<>>, frontier |-> NothingDue]

Given(s, input) ==
    [s EXCEPT !.step = @ + 1, !.input = input, !.frontier = Enter(@)]

\* Each gives <<result>>, or <<>> if some question has no answer.
RECURSIVE RunTask(_, _, _), RunStep(_, _, _), RunGraph(_, _, _)

RunTask(g, path, s) ==
    LET task  == Last(path)
        input == IF task.send = 0 THEN s.log ELSE s.frontier.sends[task.send].arg
        draw  == IF path \in ones THEN 1 ELSE 0
        Gives(heard, writes) == <<Outcome(g, path, s.log, input, heard, draw, writes)>>
    IN  IF task.node = START THEN Gives(<<>>, s.input)
        ELSE IF IsSubgraph(g, task.node) THEN
            LET final == RunGraph(Subgraph(g, task.node), path, Given(Empty, input))
                known == IF task.send = 0 THEN Len(s.log) ELSE 0
            IN  IF final = <<>> THEN <<>>
                ELSE Gives(<<>>, SubSeq(final[1].log, known + 1, Len(final[1].log)))
        ELSE
            LET heard == Hear(Questions(g, path), answers)
            IN  IF Len(heard) < g.nodes[task.node].asks THEN <<>>
                ELSE Gives(heard, Writes(g, path, input, heard, draw))

RunStep(g, ns, s) ==
    LET plan     == Plan(s.frontier)
        outcomes == Gather(plan, LAMBDA due : RunTask(g, Append(ns, TaskAt(s.step + 1, due)), s))
    IN  IF Len(outcomes) < Len(plan) THEN <<>>
        ELSE <<[step     |-> s.step + 1,
                log      |-> s.log \o Gather(outcomes, LAMBDA o : o.writes),
                input    |-> <<>>,
                frontier |-> Advance(g, s.frontier, outcomes)]>>

RunGraph(g, ns, s) ==
    IF IsIdle(s.frontier) THEN <<s>>
    ELSE LET next == RunStep(g, ns, s)
         IN  IF next = <<>> THEN <<>> ELSE RunGraph(g, ns, next[1])

-----------------------------------------------------------------------------

Init == state = Empty /\ answers = {} /\ ones = {}

\* New input comes after any of the tasks that were due.
Begin ==
    LET plan == Plan(state.frontier)
    IN  \E finished \in SUBSET Range(plan) :
            LET Ran(due) == IF due \notin finished THEN <<>>
                            ELSE RunTask(graph, <<TaskAt(state.step + 1, due)>>, state)
                writes   == Gather(Gather(plan, Ran), LAMBDA o : o.writes)
            IN  /\ state' = Given([state EXCEPT !.log = @ \o writes], state'.input)
                /\ answers' = {}

\* The caller answers, or a node makes its draw.
Choose == UNCHANGED state /\ ones \subseteq ones'

Step ==
    /\ ~IsIdle(state.frontier)
    /\ <<state'>> = RunStep(graph, <<>>, state)
    /\ answers' = {}

Next == (Choose \/ Step \/ Begin) /\ UNCHANGED graph

Spec == Init /\ [][Next]_vars

=============================================================================
