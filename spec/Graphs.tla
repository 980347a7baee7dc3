------------------------------- MODULE Graphs -------------------------------
(* The graphs that are checked.  The Lean proof covers all the others.     *)
EXTENDS Nodes, FiniteSets

Plain     == [writes |-> TRUE, asks |-> 0, inner |-> <<>>]
Asking(n) == [Plain EXCEPT !.asks = n]
Sub(g)    == [Plain EXCEPT !.inner = <<g>>]

Graph(nodes, edges) ==
    [nodes |-> nodes, edges |-> edges, jumps |-> <<>>, joins |-> {}, deferred |-> {},
     before |-> {}, after |-> {}, varying |-> {}, limit |-> Never]

Route(source, target) ==
    [source |-> source, target |-> target, routed |-> TRUE, odds |-> 1, until |-> Never,
     sends |-> 0]

Maybe(source, target)      == [Route(source, target) EXCEPT !.odds = 2]
Send(source, target, n)    == [Route(source, target) EXCEPT !.sends = n]
Back(source, target, step) == [Route(source, target) EXCEPT !.until = step]

Join(sources, target) == [sources |-> sources, target |-> target]

Varying(g) == [g EXCEPT !.varying = DOMAIN g.nodes]

Lone(node) == Graph(<<node>>, {<<START, 1>>})
Both(a, b) == Graph(<<a, b>>, {<<START, 1>>, <<START, 2>>})
Then(a, b) == Graph(<<a, b>>, {<<START, 1>>, <<1, 2>>})

-----------------------------------------------------------------------------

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

\* Each run of either node may write another value, and node 1 may then go elsewhere.
Fickle == [Varying(Both(Asking(1), Plain)) EXCEPT !.jumps = <<Maybe(1, 2)>>]

Nested == Then(Plain, Sub(Then(Sub(Lone(Asking(2))), Plain)))

AskThenAct == Lone(Sub(Then(Asking(1), Plain)))

AskBesideAct == Lone(Sub(Both(Asking(1), Plain)))

Breakpoints ==
    [Then(Sub([Then(Plain, Plain) EXCEPT !.before = {2}]), Plain) EXCEPT !.after = {1}]

Picked == {Uneven, MapReduce, Agent, Endless, Nested, AskThenAct, AskBesideAct, Breakpoints}

=============================================================================
