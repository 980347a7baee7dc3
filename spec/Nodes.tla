------------------------------- MODULE Nodes --------------------------------
(***************************************************************************)
(* The user's code.  spec/graphs.py builds real nodes that do the same.    *)
(*                                                                         *)
(* The state has one key, a log, whose reducer is concatenation: so the    *)
(* order of merging shows.  What a node writes and where it goes depend on *)
(* all that it has read and heard: so any wrong input shows too.  A node   *)
(* that varies also depends on a draw, which it makes anew at each run.    *)
(*                                                                         *)
(* Beyond what Frontier needs, a graph has:                                *)
(*                                                                         *)
(*   nodes   a sequence of [writes: BOOLEAN, asks: Nat, inner], where      *)
(*           inner is <<>>, or <<graph>> for a subgraph                    *)
(*   jumps   a sequence of [source, target, routed, odds, until, sends].   *)
(*           A jump is a router if routed, and else part of a Command.  It *)
(*           is taken in one state out of `odds`, up to step `until`.  It  *)
(*           makes `sends` Sends, or with none, goes to its target.        *)
(*   before, after   the nodes that have breakpoints                       *)
(*   varying         the nodes that may give another result next time      *)
(*                                                                         *)
(* A task is [step, node, send].  Its path is the tasks that it is inside, *)
(* outermost first, and then itself.  The paths of subgraph tasks serve as *)
(* namespaces, and the outermost graph's namespace is <<>>.                *)
(***************************************************************************)
EXTENDS Frontier

Last(s) == s[Len(s)]

Never == 1000000   \* later than any step

Mix(hash, n) == (31 * hash + n) % 1000003

Digest(items) ==
    LET upTo[i \in 0..Len(items)] ==
            IF i = 0 THEN 1 ELSE Mix(upTo[i - 1], items[i].value)
    IN  upTo[Len(items)]

\* Only properties look at `by`: the path of the writer, or <<>> if no task.
Write(path, value) == [by |-> path, value |-> value]

TaskAt(step, due) == [step |-> step, node |-> due.node, send |-> due.send]

IsSubgraph(g, node) == node # START /\ g.nodes[node].inner # <<>>

Subgraph(g, node) == g.nodes[node].inner[1]

-----------------------------------------------------------------------------
\* A question is [path, number], and an answer is [to: question, value].

Questions(g, path) ==
    [n \in 1..g.nodes[Last(path).node].asks |-> [path |-> path, number |-> n]]

AnswersTo(question, answers) == {a \in answers : a.to = question}

\* What the task's calls of interrupt() return, until one has no answer.
RECURSIVE Hear(_, _)
Hear(questions, answers) ==
    IF questions = <<>> \/ AnswersTo(questions[1], answers) = {} THEN <<>>
    ELSE <<CHOOSE a \in AnswersTo(questions[1], answers) : TRUE>>
             \o Hear(Tail(questions), answers)

Draws(g, node) == IF node \in g.varying THEN {0, 1} ELSE {0}

Writes(g, path, input, heard, draw) ==
    IF ~g.nodes[Last(path).node].writes THEN <<>>
    ELSE <<Write(path, Mix(Digest(input \o heard), Last(path).node + draw))>>

\* A Command is decided by the node's own input, and a router by the state.
\* Either also sees the node's own writes.
Outcome(g, path, log, input, heard, draw, writes) ==
    LET task     == Last(path)
        Basis(j) == Mix(Digest((IF j.routed THEN log ELSE input) \o writes), j.target)
        taken    == SelectSeq(g.jumps, LAMBDA j : /\ j.source = task.node
                                                  /\ task.step <= j.until
                                                  /\ Basis(j) % j.odds = 0)
        Sends(j) == [i \in 1..j.sends |->
                        [node |-> j.target, arg |-> <<Write(<<>>, Mix(Basis(j), i))>>]]
    IN  [path   |-> path,
         node   |-> task.node,
         heard  |-> heard,
         draw   |-> draw,
         writes |-> writes,
         goto   |-> {j.target : j \in {j \in Range(taken) : j.sends = 0}},
         sends  |-> Gather(taken, Sends)]

=============================================================================
