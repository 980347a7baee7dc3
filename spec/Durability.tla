----------------------------- MODULE Durability -----------------------------
(***************************************************************************)
(* What a crash can lose under each durability: _engine/saving/journal.py. *)
(* A thread is only the number of its newest checkpoint, with perhaps an   *)
(* answer to the step that is due there.  Engine has the rest, for "sync". *)
(***************************************************************************)
EXTENDS Integers

CONSTANT Steps

VARIABLES
    saved,      \* the newest checkpoint that is stored
    answerAt,   \* the newest checkpoint at which an answer is stored
    mode, phase,
    step,       \* the newest checkpoint in memory
    answered,   \* whether the run has an answer for the step that is due
    passed,     \* the newest checkpoint whose save has been waited for, begun or put off
    shown,      \* the newest step whose result the caller has seen
    began       \* history: what was stored when the call began

stored == <<saved, answerAt>>
vars   == <<stored, mode, phase, step, answered, passed, shown, began>>

Init ==
    /\ saved = 0 /\ answerAt = -1 /\ mode = "sync" /\ phase = "returned" /\ step = 0
    /\ answered = FALSE /\ passed = 0 /\ shown = 0 /\ began = <<0, -1>>

InCall == phase \notin {"returned", "crashed"}

Open(durability, answering) ==
    /\ ~InCall /\ phase' = "opening" /\ mode' = durability
    /\ step' = saved /\ passed' = saved /\ shown' = saved /\ began' = stored
    /\ answered' = (answering \/ answerAt = saved) /\ UNCHANGED stored

Move(from, to) ==
    /\ phase \in from /\ phase' = to
    /\ UNCHANGED <<stored, mode, step, answered, passed, shown, began>>

AnswerIsStored == answered => answerAt = step

MayOpen == mode = "exit" \/ AnswerIsStored

Opened == MayOpen /\ Move({"opening"}, "ready")

Start == step < Steps /\ Move({"ready"}, "running")

Commit ==
    /\ phase = "running" /\ phase' = "saving" /\ step' = step + 1 /\ answered' = FALSE
    /\ UNCHANGED <<stored, mode, passed, shown, began>>

\* What save_step waits for: this save, the one before, or nothing.
Awaited == CASE mode = "sync" -> step [] mode = "async" -> passed [] mode = "exit" -> 0

Proceed ==
    /\ phase = "saving" /\ saved >= Awaited /\ phase' = "ready" /\ passed' = step
    /\ UNCHANGED <<stored, mode, step, answered, shown, began>>

Show ==
    /\ InCall /\ shown < passed /\ shown' = shown + 1
    /\ UNCHANGED <<stored, mode, phase, step, answered, passed, began>>

MaySave == InCall /\ (mode = "exit" => phase = "closing")

Saving == MaySave /\ UNCHANGED <<mode, phase, step, answered, passed, shown, began>>

Save(n) == n \in saved + 1..step /\ saved' = n /\ Saving /\ UNCHANGED answerAt

SaveAnswer == answered /\ saved = step /\ answerAt' = step /\ Saving /\ UNCHANGED saved

\* The run ends, pauses, fails or is stopped.
Close == Move({"ready", "running"}, "closing")

IsFlushed == saved = step /\ AnswerIsStored

Return == IsFlushed /\ Move({"closing"}, "returned")

\* The process dies, or a write fails.
Crash == InCall /\ Move({phase}, "crashed")

Next ==
    \/ \E durability \in {"sync", "async", "exit"}, answering \in BOOLEAN :
          Open(durability, answering)
    \/ Opened \/ Start \/ Commit \/ Proceed \/ Show \/ Close \/ Return \/ Crash
    \/ SaveAnswer \/ \E n \in 1..Steps : Save(n)

Spec == Init /\ [][Next]_vars

-----------------------------------------------------------------------------

\* No step that was shown, or that a later step has built on.
SyncLosesNothing == mode = "sync" => shown <= saved /\ (phase = "running" => saved = step)

\* One such step.
AsyncLosesOneStep ==
    mode = "async" => shown <= saved + 1 /\ (phase = "running" => saved >= step - 1)

\* All that the call has done, or none of its steps: never a part.
ExitLosesTheWholeCall ==
    mode = "exit" /\ phase \in {"opening", "ready", "running", "saving"} => stored = began

AnswersAreSavedBeforeUse == mode # "exit" /\ phase = "running" => AnswerIsStored

ReturningLosesNothing == phase = "returned" => saved = step /\ AnswerIsStored

-----------------------------------------------------------------------------
\* For broken/.  Each replaces the definition that its config names.

AwaitTheStepBefore == IF mode = "exit" THEN 0 ELSE passed

AwaitOnlyIfSync == IF mode = "sync" THEN step ELSE 0

Always == TRUE

=============================================================================
