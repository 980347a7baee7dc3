------------------------------- MODULE Broken -------------------------------
(***************************************************************************)
(* Plausible mistakes.  Each config in broken/ puts one of these in the    *)
(* place of a definition, and names the property that must then fail.      *)
(***************************************************************************)
EXTENDS Check

\* Those that have been reported finished before those that have not.
AsTheyFinished(run) ==
    LET all     == Gather(Planned(run.state), LAMBDA t : <<run.tasks[t].outcome>>)
        Late(o) == \E c \in Clients : o \in unshown[c]
    IN  SelectSeq(all, LAMBDA o : ~Late(o)) \o SelectSeq(all, Late)

ReadsEverything(run, task) ==
    LET SoFar(t) == IF run.tasks[t].is = "done" THEN run.tasks[t].outcome.writes ELSE <<>>
    IN  InputOf(run.state, task) \o Gather(Planned(run.state), SoFar)

ShowAtOnce(c) == unshown[c]

RestoreNothing(saved) == [t \in Range(Planned(saved.state)) |-> Due]

HandBackAll(task, final) == final.log

HandBackLast(task, final) == <<Last(final.log)>>

AnswersToNode(question, answers) ==
    {a \in answers : Last(a.to.path).node = Last(question.path).node}

AcceptOnlyTheFirst(saved, offered) == {a \in offered : a.to \in Waiting(saved)}

OpenUntilTheOutermostFinishes(saved, q) ==
    q \in saved.asked /\ \A o \in saved.done : o.path[1] # q.path[1]

NeverResent(saved, command, answered) == FALSE

DropFinished(saved) == saved.state

SpareNobody(run) == {}

EndingUnlessPaused(run) ==
    IF run.halt # "none" THEN run.halt
    ELSE IF DOMAIN run.tasks = {} THEN "finished"
    ELSE IF TasksIn(run, "failed") # {} THEN "failed"
    ELSE "none"

=============================================================================
