-------------------------------- MODULE Check -------------------------------
(***************************************************************************)
(* The engine among its callers, for TLC.  A config chooses the graphs and *)
(* what callers may do.  Faults and resumptions are not counted: any       *)
(* number of them may happen.                                              *)
(***************************************************************************)
EXTENDS Properties, Graphs

CONSTANTS
    Family,      \* which graphs: see Programs
    Inputs,      \* how many inputs the thread may take
    Values,      \* what an answer may be
    Faults,      \* whether nodes raise, calls are cancelled and processes crash
    Steering     \* whether a caller may once send Command(update=..., goto=...), and repeat it

Programs ==
    CASE Family = "picked"   -> Picked
      [] Family = "answers"  -> {Lone(Asking(2)), Both(Asking(1), Asking(1)), AskThenAct}
      [] Family = "varying"  -> {Fickle, Lone(Sub(Varying(Then(Plain, Plain))))}
      [] Family = "endings"  -> {Endless, Both(Asking(1), Plain), Lone(Sub(Lone(Asking(1))))}
      [] Family = "siblings" -> {Both(Asking(1), Plain), AskBesideAct}

\* Callers give up on a loop without end.  Every other graph has ended by then.
Horizon == IF graph.limit = Never THEN Never ELSE 4

\* Nothing, one answer to a question that may already have one, or all at once.
Offers ==
    {{}} \cup {{[to |-> q, value |-> v]} : q \in Thread.asked, v \in Values}
         \cup {{[to |-> q, value |-> v] : q \in Thread.asked} : v \in Values}

Update == Write(<<>>, 0)

Commands(offered) ==
    IF ~Steering THEN {}
    ELSE IF Update \notin Range(Thread.state.log)
    THEN {[update |-> <<Update>>, goto |-> goto] : goto \in {{}, {1}}}
    ELSE {sent[1] : sent \in {sent \in Thread.commands :
                                 \E a \in Accepted(Thread, offered) : a.to = sent[2]}}

CommandsApplyOnce == Len(SelectSeq(Thread.state.log, LAMBDA write : write = Update)) <= 1

\* No answer is ignored.  Unless its call is refused, it is the one that the call's tasks hear.
NewestAnswerIsHeard ==
    [][\A c \in Clients : ~InCall(c) /\ InCall(c)' =>
          \A offered \in Offers :
              Resume(c, offered, NoCommand) => offered \subseteq runs'[Top(c)].answers]_vars

Call(c) ==
    /\ ~InCall(c) /\ Thread.state.step < Horizon
    /\ \/ Cardinality(abandoned) < Inputs /\ Begin(c, c)
       \/ \E offered \in Offers : \E command \in {NoCommand} \cup Commands(offered) :
              Resume(c, offered, command)

Next ==
    \E c \in Clients :
        \/ Call(c) \/ Work(c)
        \/ Faults /\ Fault(c)

Spec == graph \in Programs /\ Init /\ [][Next]_vars

FairSpec == Spec /\ Fairness

=============================================================================
