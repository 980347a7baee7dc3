------------------------------- MODULE Engine -------------------------------
(***************************************************************************)
(* The run loop of _engine/, for one thread and any number of clients.     *)
(*                                                                         *)
(*   Begin or Resume -> [ Start -> Finish -> Save -> Report, for each task *)
(*                        in any order; Commit -> Save ]* -> Close, Return *)
(*                                                                         *)
(* A run is named [client, ns].  A task that is a subgraph has a run of    *)
(* its own, which takes the same actions.  Nothing reaches the store but   *)
(* by Save, one entry at a time, and Crash may come between any two.       *)
(*                                                                         *)
(* "\E x \in {e}" is a LET that TLC computes only once.                    *)
(***************************************************************************)
EXTENDS Storage, Lock

VARIABLES
    graph,       \* never changes; it also has the recursion `limit`
    runs,        \* what is in memory, by name
    unshown,     \* by client: outcomes that are yet to be reported
    result,      \* by client: how a closed run ended, until the call returns
    kept,        \* history: every outcome that was ever stored
    abandoned    \* history: the steps that new input has replaced

history == <<kept, abandoned>>
vars    == <<graph, store, runs, holders, unshown, result, history>>

NoResult == [how |-> "none", log |-> <<>>, asked |-> {}]

Top(c)       == [client |-> c, ns |-> Root]
Path(r, t)   == Append(r.ns, t)
Child(r, t)  == [r EXCEPT !.ns = Path(r, t)]
RunsOf(c)    == {r \in DOMAIN runs : r.client = c}
Within(top)  == {r \in RunsOf(top.client) : IsPrefix(top.ns, r.ns)}
Without(top) == Restrict(runs, DOMAIN runs \ Within(top))
Flushed(top) == \A r \in Within(top) : runs[r].queue = <<>>
InCall(c)    == Top(c) \in DOMAIN runs \/ result[c] # NoResult

RECURSIVE GraphAt(_, _)
GraphAt(g, ns) == IF ns = Root THEN g ELSE GraphAt(Subgraph(g, ns[1].node), Tail(ns))

GraphOf(r) == GraphAt(graph, r.ns)

Queued(c) ==
    {e.outcome : e \in {e \in UNION {Range(runs[r].queue) : r \in RunsOf(c)} :
                           e.kind = "outcome"}}

Init ==
    /\ store = <<>> /\ runs = <<>>
    /\ holders = {}
    /\ unshown = [c \in Clients |-> {}]
    /\ result = [c \in Clients |-> NoResult]
    /\ kept = {} /\ abandoned = {}

-----------------------------------------------------------------------------
(* Tasks, and how a run ends.                                              *)

Due            == [is |-> "due"]
Running(input) == [is |-> "running", input |-> input, approved |-> FALSE]
Done(outcome)  == [is |-> "done", outcome |-> outcome]
Paused(asked)  == [is |-> "paused", asked |-> asked]
Failed         == [is |-> "failed"]

TasksIn(run, is) == {t \in DOMAIN run.tasks : run.tasks[t].is = is}

\* The step's tasks.  One whose outcome is stored does not run again.
Restore(saved) ==
    [t \in Range(Planned(saved.state)) |->
        LET earlier == {o \in saved.done : Last(o.path) = t}
        IN  IF earlier = {} THEN Due ELSE Done(CHOOSE o \in earlier : TRUE)]

\* These have used an answer.  They may have acted on it, so a failure waits for them.
Approved(run) == {t \in TasksIn(run, "running") : run.tasks[t].approved}

Spared(run) == Approved(run)

Ending(run) ==
    IF run.halt # "none" THEN run.halt
    ELSE IF DOMAIN run.tasks = {} THEN "finished"
    ELSE IF TasksIn(run, "failed") # {} THEN (IF Spared(run) = {} THEN "failed" ELSE "none")
    ELSE IF /\ TasksIn(run, "paused") # {}
            /\ TasksIn(run, "due") \cup TasksIn(run, "running") = {} THEN "paused"
    ELSE "none"

AskedIn(run) == UNION {run.tasks[t].asked : t \in TasksIn(run, "paused")}

-----------------------------------------------------------------------------
(* Opening.                                                                *)

NewRun(saved, steps, queue) ==
    [state   |-> saved.state,
     tasks   |-> Restore(saved),
     asked   |-> saved.asked,
     answers |-> saved.answers,
     spent   |-> {},        \* the questions of the tasks that have finished in this call
     queue   |-> queue,     \* the journal's entries that are yet to be saved
     stop    |-> IF graph.limit = Never THEN Never
                 ELSE saved.state.step + steps + graph.limit,
     halt    |-> "none"]    \* or why it goes no further than this checkpoint

RunOnInput(state, input) ==
    LET begun == Begun(state, input)
    IN  NewRun(Fresh(begun), 1, <<CheckpointEntry(begun)>>)

Open(c, run) ==
    /\ ~InCall(c) /\ Acquire(c)
    /\ runs' = (Top(c) :> run) @@ runs
    /\ UNCHANGED <<graph, unshown, result, history>>

\* New input abandons the step that was due, but not the writes of its finished tasks.
Settled(saved) ==
    LET tasks    == Restore(saved)
        Wrote(t) == IF tasks[t].is = "done" THEN tasks[t].outcome.writes ELSE <<>>
    IN  IF \A t \in DOMAIN tasks : t.node = START THEN saved.state
        ELSE [saved.state EXCEPT !.log = @ \o Gather(Planned(saved.state), Wrote)]

\* invoke(input)
Begin(c, value) ==
    LET state == Settled(Load(store, Root))
        entry == [step |-> state.step + 2, node |-> START, send |-> 0]
    IN  Open(c, RunOnInput(state, <<Write(<<entry>>, value)>>))

\* A second answer replaces the first, until its task has finished or asked its next question.
IsOpen(saved, q) == q \in saved.asked /\ ~HasFinished(store, q.path)

\* After that, the same answer is a repeat and is dropped.  Another one has its call refused.
IsTooLate(saved, a) ==
    a.to \in Answered(saved) /\ a \notin saved.answers /\ ~IsOpen(saved, a.to)

Accepted(saved, offered) ==
    {a \in offered : a.to \in Waiting(saved) \/ (a.to \in saved.asked /\ a \notin saved.answers)}

\* A failure reopens a question, so a request that is sent again is accepted.
IsResent(saved, command, answered) == \E q \in answered : <<command, q>> \in saved.commands

\* invoke(None), or invoke(Command(resume=offered, update=..., goto=...))
Resume(c, offered, given) ==
    LET saved   == store[Root]
        new     == Accepted(saved, offered)
        answers == new \cup {a \in saved.answers : \A b \in new : b.to # a.to}
        asking  == {a.to : a \in new}
        command == IF IsResent(saved, given, asking) THEN NoCommand ELSE given
        If(needed, entry) == IF needed THEN <<entry>> ELSE <<>>
    IN  /\ Root \in DOMAIN store /\ \A a \in offered : ~IsTooLate(saved, a)
        /\ Open(c, NewRun([saved EXCEPT !.state = Steered(graph, @, command),
                                        !.answers = answers],
                          2,
                          If(new # {}, AnswersEntry(answers))
                              \o If(command # NoCommand, CommandEntry(command, asking))
                              \o If(saved.reopened # {}, RetryEntry)))

InMemory == UNCHANGED <<graph, store, holders, result, history>>

\* A subgraph continues from its own checkpoint, if an earlier try left one.
OpenSubgraph(r, t) ==
    /\ runs[r].tasks[t].is = "running" /\ IsSubgraph(GraphOf(r), t.node)
    /\ Child(r, t) \notin DOMAIN runs
    /\ \E input \in {runs[r].tasks[t].input} :
           runs' = runs @@ (Child(r, t) :> IF Path(r, t) \in DOMAIN store
                                           THEN NewRun(store[Path(r, t)], 2, <<>>)
                                           ELSE RunOnInput(NewState, input))
    /\ InMemory /\ UNCHANGED unshown

-----------------------------------------------------------------------------
(* Executing a task.                                                       *)

IsResult(entry) == entry.kind \in {"outcome", "pause", "error"}

\* Whatever the step depends on has been saved.
MayStart(run) == \A entry \in Range(run.queue) : IsResult(entry)

\* An entry with no router runs none of the user's code, so input need not be saved first.
IsPassive(r, t) == t.node = START /\ \A j \in Range(GraphOf(r).jumps) : j.source # START

\* The step before has been shown.
CaughtUp(r) ==
    \A o \in unshown[r.client] :
        o.path = Path(r, Last(o.path)) => Last(o.path).step > runs[r].state.step

Reads(run, t) == InputOf(run.state, t)

Start(r, t) ==
    /\ runs[r].tasks[t].is = "due" /\ runs[r].halt = "none"
    /\ Holds(r.client) /\ CaughtUp(r)
    /\ MayStart(runs[r]) \/ IsPassive(r, t)
    /\ runs' = [runs EXCEPT ![r].tasks[t] = Running(Reads(runs[r], t))]
    /\ InMemory /\ UNCHANGED unshown

IsFunction(r, t) == t.node # START /\ ~IsSubgraph(GraphOf(r), t.node)

Asks(r, t)  == Questions(GraphOf(r), Path(r, t))
Heard(r, t) == Hear(Asks(r, t), runs[Top(r.client)].answers)

\* interrupt() returns an answer.  That approves the task and all those around it, unless
\* a failure is already cancelling them.
Use(r, t) ==
    LET around   == {outer \in RunsOf(r.client) : IsPrefix(outer.ns, r.ns)}
        Marked(o) == [runs[o] EXCEPT !.tasks[Path(r, t)[Len(o.ns) + 1]].approved = TRUE]
    IN  /\ runs[r].tasks[t].is = "running" /\ IsFunction(r, t) /\ Heard(r, t) # <<>>
        /\ runs' = IF \E o \in around : TasksIn(runs[o], "failed") # {} THEN runs
                   ELSE [o \in around |-> Marked(o)] @@ runs
        /\ InMemory /\ UNCHANGED unshown

\* The task's subgraph has ended in this way, and has saved all that it did.
SubgraphEnded(r, t, how) ==
    /\ Child(r, t) \in DOMAIN runs
    /\ Ending(runs[Child(r, t)]) = how /\ Flushed(Child(r, t))

End(r, t, status, entries) ==
    LET heard == IF status.is = "done" THEN Range(status.outcome.heard) ELSE {}
    IN  /\ runs' = [Without(Child(r, t)) EXCEPT
                       ![r].tasks[t] = status,
                       ![r].queue = @ \o entries,
                       ![Top(r.client)].spent = @ \cup {a.to : a \in heard}]
        /\ InMemory

\* The writes and the routing are one entry, so are saved together.
Succeed(r, t, heard, draw, writes) ==
    \E outcome \in {Outcome(GraphOf(r), Path(r, t), runs[r].state.log,
                            runs[r].tasks[t].input, heard, draw, writes)} :
        /\ End(r, t, Done(outcome), <<OutcomeEntry(outcome)>>)
        /\ unshown' = [unshown EXCEPT ![r.client] = @ \cup {outcome}]

Finish(r, t) ==
    /\ runs[r].tasks[t].is = "running"
    /\ LET input == runs[r].tasks[t].input
       IN  \/ /\ t.node = START
              /\ Succeed(r, t, <<>>, 0, input)
           \/ /\ IsFunction(r, t) /\ Len(Heard(r, t)) = Len(Asks(r, t))
              /\ \E heard \in {Heard(r, t)}, draw \in Draws(GraphOf(r), t.node) :
                     Succeed(r, t, heard, draw, Writes(GraphOf(r), Path(r, t), input, heard, draw))
           \/ /\ SubgraphEnded(r, t, "finished")
              /\ Succeed(r, t, <<>>, 0, HandBack(t, runs[Child(r, t)].state))

AtRoot(r, entry) == IF r.ns = Root THEN <<entry>> ELSE <<>>

Pause(r, t) ==
    LET With(asked) == End(r, t, Paused(asked), AtRoot(r, PauseEntry(t, asked)))
    IN  /\ runs[r].tasks[t].is = "running"
        /\ \/ /\ IsFunction(r, t) /\ Len(Heard(r, t)) < Len(Asks(r, t))
              /\ With({Asks(r, t)[Len(Heard(r, t)) + 1]})
           \/ /\ SubgraphEnded(r, t, "paused")
              /\ With(AskedIn(runs[Child(r, t)]))
        /\ UNCHANGED unshown

\* A failure shows the task's questions again, so that they may be given better answers.
StillOpen(run, t) == Under(t, run.asked) \ run.spent

Failure(r, t) ==
    /\ End(r, t, Failed, AtRoot(r, ErrorEntry(t, StillOpen(runs[r], t))))
    /\ UNCHANGED unshown

\* A function may raise at any time: before, between or after its questions.
Raise(r, t) == runs[r].tasks[t].is = "running" /\ IsFunction(r, t) /\ Failure(r, t)

Fail(r, t) == (SubgraphEnded(r, t, "limit") \/ SubgraphEnded(r, t, "failed")) /\ Failure(r, t)

-----------------------------------------------------------------------------
(* Saving, showing and committing.                                         *)

\* The queue's entry i.  Tasks in threads may pass each other, but nothing else.
Save(r, i) ==
    /\ Change(r.client)
    /\ i = 1 \/ \A j \in 1..i : IsResult(runs[r].queue[j])
    /\ LET e       == runs[r].queue[i]
           isInput == e.kind = "checkpoint" /\ r.ns = Root /\ e.state.input # <<>>
       IN  /\ store' = Apply(graph, store, r.ns, e)
           /\ kept' = IF e.kind = "outcome" THEN kept \cup {e.outcome} ELSE kept
           /\ abandoned' = IF isInput THEN abandoned \cup {e.state.step} ELSE abandoned
    /\ runs' = [runs EXCEPT ![r].queue = SubSeq(@, 1, i - 1) \o SubSeq(@, i + 1, Len(@))]
    /\ UNCHANGED <<graph, unshown, result>>

Showable(c) == unshown[c] \ Queued(c)

Report(c, outcome) ==
    /\ outcome \in Showable(c)
    /\ unshown' = [unshown EXCEPT ![c] = @ \ {outcome}]
    /\ InMemory /\ UNCHANGED runs

Outcomes(run) == Gather(Planned(run.state), LAMBDA t : <<run.tasks[t].outcome>>)

Halt(g, run, next) ==
    LET Runs(state, nodes) == \E t \in Range(Planned(state)) : t.node \in nodes
    IN  IF Runs(run.state, g.after) THEN "paused"
        ELSE IF next.step >= run.stop THEN "limit"
        ELSE IF Runs(next, g.before) THEN "paused"
        ELSE "none"

Commit(r) ==
    /\ Holds(r.client) /\ TasksIn(runs[r], "done") = DOMAIN runs[r].tasks
    /\ Ending(runs[r]) = "none"
    /\ \E outcomes \in {Outcomes(runs[r])} :
       \E next \in {Committed(GraphOf(r), r.ns, runs[r].state, outcomes)} :
           runs' = [runs EXCEPT ![r].state   = next,
                                ![r].tasks   = Restore(Fresh(next)),
                                ![r].asked   = {},
                                ![r].answers = {},
                                ![r].spent   = {},
                                ![r].queue   = Append(@, CheckpointEntry(next)),
                                ![r].halt    = Halt(GraphOf(r), runs[r], next)]
    /\ InMemory /\ UNCHANGED unshown

-----------------------------------------------------------------------------
(* Letting go.                                                             *)

\* Whatever is still running is cancelled.
Leave(c, how) ==
    /\ result' = [result EXCEPT ![c] =
           [how   |-> how,
            log   |-> IF how = "finished" THEN runs[Top(c)].state.log ELSE <<>>,
            asked |-> IF how = "paused" THEN AskedIn(runs[Top(c)]) ELSE {}]]
    /\ runs' = Without(Top(c))
    /\ Lose({c}) /\ UNCHANGED <<graph, history>>

Close(c) ==
    /\ Top(c) \in DOMAIN runs /\ Flushed(Top(c))
    /\ Ending(runs[Top(c)]) # "none" /\ Leave(c, Ending(runs[Top(c)]))
    /\ UNCHANGED unshown

\* The call is cancelled, or its stream is closed or taken over.  What has finished is saved.
Cancel(c) ==
    /\ Top(c) \in DOMAIN runs /\ Flushed(Top(c))
    /\ Leave(c, "stopped") /\ UNCHANGED unshown

\* The process dies, or a write fails.  The queue is lost.
Crash(c) ==
    /\ Top(c) \in DOMAIN runs /\ Leave(c, "stopped")
    /\ unshown' = [unshown EXCEPT ![c] = Showable(c)]

Return(c) ==
    /\ result[c] # NoResult
    /\ result[c].how \in {"finished", "paused"} => unshown[c] = {}
    /\ result' = [result EXCEPT ![c] = NoResult]
    /\ unshown' = [unshown EXCEPT ![c] = {}]
    /\ UNCHANGED <<graph, store, runs, holders, history>>

-----------------------------------------------------------------------------

\* What the engine does by itself, once it has been called.
Work(c) ==
    \/ \E r \in RunsOf(c) :
          \/ Commit(r)
          \/ \E i \in DOMAIN runs[r].queue : Save(r, i)
          \/ \E t \in DOMAIN runs[r].tasks :
                \/ Start(r, t) \/ OpenSubgraph(r, t) \/ Use(r, t)
                \/ Finish(r, t) \/ Pause(r, t) \/ Fail(r, t)
    \/ \E outcome \in unshown[c] : Report(c, outcome)
    \/ Close(c) \/ Return(c)
    \/ ~Holds(c) /\ Crash(c)

Fault(c) ==
    \/ Cancel(c) \/ Crash(c)
    \/ \E r \in RunsOf(c) : \E t \in DOMAIN runs[r].tasks : Raise(r, t)

\* Nodes end, and a stream's reader comes back for more.
Fairness == \A c \in Clients : WF_vars(Work(c))

=============================================================================
