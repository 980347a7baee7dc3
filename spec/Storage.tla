------------------------------- MODULE Storage ------------------------------
(***************************************************************************)
(* What a saver keeps of one thread: _core/records.py.  The store maps     *)
(* each namespace to its newest checkpoint, with the progress of the step  *)
(* that is due there.  A journal changes it one entry at a time.           *)
(***************************************************************************)
EXTENDS Step, TLC

Root == <<>>

IsPrefix(a, b) == Len(a) <= Len(b) /\ a = SubSeq(b, 1, Len(a))

Restrict(f, keys) == [key \in keys |-> f[key]]

\* Questions and answers are kept at the root, whatever depth they are from.
Fresh(state) ==
    [state    |-> state,
     done     |-> {},    \* the outcomes of its finished tasks
     asked    |-> {},    \* each task's questions when it last paused
     reopened |-> {},    \* those whose task has failed since
     answers  |-> {},
     commands |-> {}]    \* pairs of a command and a question that it answered

Load(store, ns) == IF ns \in DOMAIN store THEN store[ns] ELSE Fresh(NewState)

Under(task, questions) == {q \in questions : q.path[1] = task}

Answered(saved) == {a.to : a \in saved.answers}

\* The questions that callers are shown.
Waiting(saved) ==
    {q \in saved.asked : /\ q \notin Answered(saved) \/ q \in saved.reopened
                         /\ \A o \in saved.done : o.path[1] # q.path[1]}

\* Whether the store shows that this task has finished, or one that it is inside.
HasFinished(store, path) ==
    \E depth \in DOMAIN path :
        LET saved == Load(store, SubSeq(path, 1, depth - 1))
        IN  \/ saved.state.step >= path[depth].step
            \/ \E o \in saved.done : Last(o.path) = path[depth]

-----------------------------------------------------------------------------

CheckpointEntry(state)  == [kind |-> "checkpoint", state |-> state]
OutcomeEntry(outcome)   == [kind |-> "outcome", outcome |-> outcome]
PauseEntry(task, asked) == [kind |-> "pause", task |-> task, asked |-> asked]
ErrorEntry(task, asked) == [kind |-> "error", task |-> task, asked |-> asked]
AnswersEntry(answers)   == [kind |-> "answers", answers |-> answers]
CommandEntry(command, answered) ==
    [kind |-> "command", command |-> command, answered |-> answered]
RetryEntry              == [kind |-> "retry"]

Apply(g, store, ns, e) ==
    LET Others(questions) == questions \ Under(e.task, questions)
    IN  CASE e.kind = "checkpoint" ->
               \* The subgraphs of the step before will not be looked for again.
               (ns :> Fresh(e.state))
                   @@ Restrict(store, {other \in DOMAIN store : ~IsPrefix(ns, other)})
          [] e.kind = "outcome" -> [store EXCEPT ![ns].done = @ \cup {e.outcome}]
          [] e.kind = "pause"   -> [store EXCEPT ![ns].asked = Others(@) \cup e.asked]
          [] e.kind = "error"   -> [store EXCEPT ![ns].asked = Others(@) \cup e.asked,
                                                 ![ns].reopened = @ \cup e.asked]
          [] e.kind = "answers" -> [store EXCEPT ![ns].answers = e.answers]
          [] e.kind = "command" -> [store EXCEPT ![ns].state = Steered(g, @, e.command),
                                                 ![ns].commands = @ \cup ({e.command} \X e.answered)]
          [] e.kind = "retry"   -> [store EXCEPT ![ns].reopened = {}]

=============================================================================
