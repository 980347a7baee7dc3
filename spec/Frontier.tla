------------------------------ MODULE Frontier ------------------------------
(***************************************************************************)
(* Which work is due at each step: edges, joins, deferred nodes and Sends. *)
(* This is the half of _core/step.py that does not look at values.  It has *)
(* no variables, so any module can use it with any graph.                  *)
(*                                                                         *)
(* Nodes are numbers: 0 is the entry, and the rest count from 1 in the     *)
(* order of their names.  END is left out.  A graph has at least:          *)
(*                                                                         *)
(*   edges     a set of <<source, target>>                                 *)
(*   joins     a set of [sources: a set of nodes, target: a node]          *)
(*   deferred  a set of nodes                                              *)
(*                                                                         *)
(* The outcome of a task has at least:                                     *)
(*                                                                         *)
(*   node      the node that ran                                           *)
(*   goto      the set of nodes that its routers or its Command chose      *)
(*   sends     the sequence of [node, arg] that they sent                  *)
(***************************************************************************)
EXTENDS Integers, Sequences

START == 0

Range(f) == {f[x] : x \in DOMAIN f}

RECURSIVE Sorted(_)
Sorted(S) ==
    IF S = {} THEN <<>>
    ELSE LET least == CHOOSE x \in S : \A y \in S : x <= y
         IN  <<least>> \o Sorted(S \ {least})

\* F(s[1]) \o F(s[2]) \o ...
Gather(s, F(_)) ==
    LET upTo[i \in 0..Len(s)] == IF i = 0 THEN <<>> ELSE upTo[i - 1] \o F(s[i])
    IN  upTo[Len(s)]

-----------------------------------------------------------------------------

NothingDue ==
    [nodes    |-> {},     \* due, and will read the state
     sends    |-> <<>>,   \* due, each with an input of its own
     arrived  |-> {},     \* <<join, source>>, for joins that are yet to fire
     deferred |-> {}]     \* held back until nothing else is due

IsIdle(f) == f.nodes = {} /\ f.sends = <<>>

\* New input abandons what was due.  Joins and deferred nodes keep waiting.
Enter(f) == [f EXCEPT !.nodes = {START}, !.sends = <<>>]

\* The step's tasks, in merge order.  `send` is a place among the Sends, or 0.
Plan(f) ==
    Gather(Sorted(f.nodes), LAMBDA n : <<[node |-> n, send |-> 0]>>)
        \o [i \in 1..Len(f.sends) |-> [node |-> f.sends[i].node, send |-> i]]

Complete(g, arrived) ==
    {j \in g.joins : \A source \in j.sources : <<j, source>> \in arrived}

Forget(arrived, joins) == {a \in arrived : a[1] \notin joins}

\* Hold deferred nodes back while anything else is due.  A join that leads to
\* one stays complete until then.
Defer(g, f) ==
    LET waiting == f.deferred \cup (f.nodes \cap g.deferred)
        others  == [f EXCEPT !.nodes = @ \ waiting, !.deferred = waiting]
    IN  IF ~IsIdle(others) THEN others
        ELSE [f EXCEPT !.nodes = waiting, !.deferred = {},
                       !.arrived = Forget(@, Complete(g, @))]

\* What is due after a step whose tasks had these outcomes, in merge order.
Advance(g, f, outcomes) ==
    LET ran     == {o.node : o \in Range(outcomes)}
        arrived == f.arrived \cup UNION {{j} \X (j.sources \cap ran) : j \in g.joins}
        fired   == Complete(g, arrived)
    IN  Defer(g, [nodes    |-> {e[2] : e \in {e \in g.edges : e[1] \in ran}}
                                   \cup UNION {o.goto : o \in Range(outcomes)}
                                   \cup {j.target : j \in fired},
                  sends    |-> Gather(outcomes, LAMBDA o : o.sends),
                  arrived  |-> Forget(arrived, {j \in fired : j.target \notin g.deferred}),
                  deferred |-> f.deferred])

\* A caller's Command(goto=...) adds to the step that is due.
Redirect(g, f, goto) ==
    CASE goto = {}    -> f
      [] f.nodes = {} -> Defer(g, [f EXCEPT !.nodes = goto])
      [] OTHER        -> [f EXCEPT !.nodes    = @ \cup (goto \ g.deferred),
                                   !.deferred = @ \cup (goto \cap g.deferred)]

=============================================================================
