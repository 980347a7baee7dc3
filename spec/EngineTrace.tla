----------------------------- MODULE EngineTrace ----------------------------
(***************************************************************************)
(* Reads what recording.py saw as actions of Engine.  An event is          *)
(* <<action, client, ...>>.  It says which action was taken, and never     *)
(* what came of it: the specification works that out, and each Save must   *)
(* then hold the same as what the real saver was given.                    *)
(***************************************************************************)
EXTENDS Properties, Replay

TaskFrom(id)    == [step |-> id[1], node |-> id[2], send |-> id[3]]
PathFrom(ids)   == Gather(ids, LAMBDA id : <<TaskFrom(id)>>)
QuestionFrom(x) == [path |-> PathFrom(x[1]), number |-> x[2]]
AskedFrom(xs)   == {QuestionFrom(x) : x \in xs}
AnswersFrom(xs) == {[to |-> QuestionFrom(x[1]), value |-> x[2]] : x \in xs}
CommandFrom(x)  == [update |-> Gather(x[1], LAMBDA value : <<Write(<<>>, value)>>), goto |-> x[2]]

SendsSeen(sends) == Gather(sends, LAMBDA send : <<<<send.node, Digest(send.arg)>>>>)

\* Whether the journal's entry e is what was seen to be stored.
Matches(e, seen) ==
    /\ e.kind = seen[1]
    /\ CASE e.kind = "checkpoint" ->
              LET s == e.state
                  f == s.frontier
              IN  Tail(seen) = <<s.step, Digest(s.log), Digest(s.input), Digest(s.wrote),
                                 f.nodes, SendsSeen(f.sends), f.arrived, f.deferred>>
         [] e.kind = "outcome" ->
              LET o == e.outcome
              IN  /\ Last(o.path) = TaskFrom(seen[2])
                  /\ Tail(Tail(seen)) = <<Digest(o.writes), o.goto, SendsSeen(o.sends)>>
         [] e.kind \in {"pause", "error"} ->
              \* An error that is stored without questions leaves those that were there.
              /\ e.task = TaskFrom(seen[2])
              /\ e.asked = IF Len(seen) = 3 THEN AskedFrom(seen[3]) ELSE Under(e.task, Thread.asked)
         [] e.kind = "answers" -> e.answers = AnswersFrom(seen[2])
         [] e.kind = "command" -> e.command = CommandFrom(seen[2])
         [] e.kind = "retry"   -> TRUE

\* The caller cannot tell a breakpoint from the end, nor whose limit was hit.
\* A stream has no output, so gives an empty set of digests.
Received(ended, how, outputs, asked) ==
    CASE how = "returned" -> /\ ended.how \in {"finished", "paused"}
                             /\ ended.how = "finished" => outputs \subseteq {Digest(ended.log)}
                             /\ ended.asked = AskedFrom(asked)
      [] how = "raised"   -> ended.how \in {"failed", "limit"}
      [] OTHER            -> ended.how = how

OfRun(action, r, x) ==
    /\ r \in DOMAIN runs
    /\ CASE action = "Commit" -> Commit(r)
         [] action = "Save"   -> \E i \in DOMAIN runs[r].queue :
                                    Matches(runs[r].queue[i], x) /\ Save(r, i)
         [] OTHER ->
              LET t == TaskFrom(x)
              IN  /\ t \in DOMAIN runs[r].tasks
                  /\ CASE action = "Start"        -> Start(r, t)
                       [] action = "OpenSubgraph" -> OpenSubgraph(r, t)
                       [] action = "Use"          -> Use(r, t)
                       [] action = "Finish"       -> Finish(r, t)
                       [] action = "Pause"        -> Pause(r, t)
                       [] action = "Fail"         -> Raise(r, t) \/ Fail(r, t)

\* The rule of ownership is stricter than Lock: it lets in one call at a time.
Happens(e) ==
    LET action == e[1]
        c      == e[2]
    IN  CASE action = "Begin"   -> holders = {} /\ Begin(c, e[3])
          [] action = "Resume"  -> /\ holders = {}
                                   /\ Resume(c, AnswersFrom(e[3]), CommandFrom(e[4]))
          [] action = "Report"  -> \E o \in unshown[c] : o.path = PathFrom(e[3]) /\ Report(c, o)
          [] action = "Release" -> Close(c) \/ Cancel(c)
          [] action = "Crash"   -> Crash(c)
          [] action = "Return"  -> Received(result[c], e[3], e[4], e[5]) /\ Return(c)
          [] action = "Look"    -> Waiting(Thread) = AskedFrom(e[3]) /\ UNCHANGED vars
          [] action = "Read"    -> Digest(Settled(Thread).log) = e[3] /\ UNCHANGED vars
          [] OTHER              -> OfRun(action, [client |-> c, ns |-> PathFrom(e[3])], e[4])

TraceInit == Rewind /\ graph = Setting /\ Init

TraceNext == Consume(Happens(Event))

\* The other variables follow from the events so far, so need no fingerprint.
TraceView == <<trace, position, runs, holders, result, unshown>>

=============================================================================
