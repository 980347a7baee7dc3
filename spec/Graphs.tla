------------------------------- MODULE Graphs -------------------------------
(* The graphs that are checked: all the small ones, and some larger.       *)
EXTENDS Nodes, FiniteSets

Plain     == [writes |-> TRUE, asks |-> 0, inner |-> <<>>]
Asking(n) == [Plain EXCEPT !.asks = n]
Sub(g)    == [Plain EXCEPT !.inner = <<g>>]

Graph(nodes, edges) ==
    [nodes |-> nodes, edges |-> edges, jumps |-> <<>>, joins |-> {}, deferred |-> {},
     before |-> {}, after |-> {}, limit |-> Never]

Route(source, target) ==
    [source |-> source, target |-> target, routed |-> TRUE, odds |-> 1, until |-> Never,
     sends |-> 0]

Maybe(source, target)      == [Route(source, target) EXCEPT !.odds = 2]
Send(source, target, n)    == [Route(source, target) EXCEPT !.sends = n]
Back(source, target, step) == [Route(source, target) EXCEPT !.until = step]

Join(sources, target) == [sources |-> sources, target |-> target]

Lone(node) == Graph(<<node>>, {<<START, 1>>})
Both(a, b) == Graph(<<a, b>>, {<<START, 1>>, <<START, 2>>})
Then(a, b) == Graph(<<a, b>>, {<<START, 1>>, <<1, 2>>})

-----------------------------------------------------------------------------
(* Every shape: n plain nodes, with any edges that make no cycle and reach *)
(* every node, at most one join, and any of the nodes deferred.            *)

RECURSIVE Reached(_, _, _)
Reached(g, from, steps) ==
    IF steps = 0 THEN from
    ELSE Reached(g, from \cup {e[2] : e \in {e \in g.edges : e[1] \in from}}
                         \cup {j.target : j \in {j \in g.joins : j.sources \subseteq from}},
                 steps - 1)

\* Links lead down, against the order of merging.  START counts as the top.
Shapes(n) ==
    LET edges == {e \in (0..n) \X (1..n) : e[1] = START \/ e[1] > e[2]}
        joins == UNION {{Join(S, t) : S \in {S \in SUBSET (t + 1..n) : Cardinality(S) > 1}} :
                           t \in 1..n}
        all   == {[Graph([i \in 1..n |-> Plain], E) EXCEPT !.joins = J, !.deferred = D] :
                     E \in SUBSET edges, J \in {{}} \cup {{j} : j \in joins}, D \in SUBSET (1..n)}
    IN  {g \in all : Reached(g, {START}, n) = 0..n}

-----------------------------------------------------------------------------
(* Every routing of two plain nodes: each of these links is absent, a      *)
(* router or a Send.  Cycles go round once.                                *)

Routes ==
    LET links == <<<<START, 1>>, <<START, 2>>, <<1, 1>>, <<1, 2>>, <<2, 1>>>>
        Jump(link, how) == IF how = "absent" THEN <<>>
                           ELSE <<[Back(link[1], link[2], 1)
                                      EXCEPT !.sends = IF how = "send" THEN 1 ELSE 0]>>
    IN  {[Graph(<<Plain, Plain>>, {}) EXCEPT
             !.jumps = Gather(Sorted(DOMAIN links), LAMBDA i : Jump(links[i], hows[i]))] :
            hows \in [DOMAIN links -> {"absent", "router", "send"}]}

-----------------------------------------------------------------------------
(* Every pair: two nodes of any kind, side by side or one after the other, *)
(* each reached by an edge or by a Send.                                   *)

Kinds == {Plain, Asking(1), Sub(Lone(Plain)), Sub(Lone(Asking(1)))}

Pairs ==
    {LET links == <<<<START, 1>>, <<source, 2>>>>
     IN  [Graph(<<a, b>>, {links[i] : i \in {1, 2} \ sent}) EXCEPT
             !.jumps = Gather(Sorted(sent), LAMBDA i : <<Send(links[i][1], links[i][2], 1)>>)] :
        a \in Kinds, b \in Kinds, source \in {START, 1}, sent \in SUBSET {1, 2}}

-----------------------------------------------------------------------------
(* Hand-picked.                                                            *)

\* A join of a short branch and a long one, beside a deferred node.
Uneven ==
    [Graph(<<Plain, Plain, Asking(1), Plain, Plain>>, {<<0, 1>>, <<0, 2>>, <<2, 3>>, <<1, 5>>})
        EXCEPT !.joins = {Join({1, 3}, 4)}, !.deferred = {5}]

\* Sends to one node, each with its own question, and then a deferred reducer.
MapReduce ==
    [Graph(<<Plain, Asking(1), Plain>>, {<<0, 1>>, <<2, 3>>})
        EXCEPT !.jumps = <<Send(1, 2, 2)>>, !.deferred = {3}]

\* An agent that asks on each lap, with routers that depend on the answers.
Agent ==
    [Graph(<<Asking(1), Plain, Plain>>, {<<0, 1>>, <<1, 2>>})
        EXCEPT !.jumps = <<Back(2, 1, 2), Maybe(1, 3)>>]

\* Only the recursion limit stops it.
Endless == [Lone(Plain) EXCEPT !.jumps = <<Route(1, 1)>>, !.limit = 2]

Nested == Then(Plain, Sub(Then(Sub(Lone(Asking(2))), Plain)))

AskThenAct == Lone(Sub(Then(Asking(1), Plain)))

AskBesideAct == Lone(Sub(Both(Asking(1), Plain)))

Breakpoints ==
    [Then(Sub([Then(Plain, Plain) EXCEPT !.before = {2}]), Plain) EXCEPT !.after = {1}]

Picked == {Uneven, MapReduce, Agent, Endless, Nested, AskThenAct, AskBesideAct, Breakpoints}

=============================================================================
