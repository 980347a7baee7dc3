-------------------------------- MODULE Keys --------------------------------
(***************************************************************************)
(* How a step's writes are merged into each kind of key: _core/step.py,    *)
(* channels/ and _messages/reducer.py.  Tasks are numbered in the order of *)
(* merging, and finish in any order.  A write is [how, id, value]:         *)
(*                                                                         *)
(*   plain   "set"                                                         *)
(*   list    "add" or "overwrite"                                          *)
(*   chat    "put" or "remove" the message with that id                    *)
(***************************************************************************)
EXTENDS Frontier

CONSTANTS Tasks, Ids, Steps

VARIABLES state,
          finished,     \* the step's [task, write], as they came
          steps

vars == <<state, finished, steps>>

Init == state = [plain |-> 0, list |-> <<>>, chat |-> <<>>] /\ finished = <<>> /\ steps = 0

Finish(task, write) ==
    /\ \A earlier \in Range(finished) : earlier.task # task
    /\ finished' = Append(finished, [task |-> task, write |-> write])
    /\ UNCHANGED <<state, steps>>

InOrder == Gather(Sorted(Tasks), LAMBDA t : SelectSeq(finished, LAMBDA f : f.task = t))

Writes(hows) == Gather(InOrder, LAMBDA f : IF f.write.how \in hows THEN <<f.write>> ELSE <<>>)

IdsOf(chat) == {message.id : message \in Range(chat)}

Put(chat, w) ==
    LET new == [id |-> w.id, value |-> w.value]
    IN  IF w.id \notin IdsOf(chat) THEN Append(chat, new)
        ELSE [n \in DOMAIN chat |-> IF chat[n].id = w.id THEN new ELSE chat[n]]

RECURSIVE Edited(_, _)
Edited(chat, writes) ==
    IF writes = <<>> THEN chat
    ELSE LET w == Head(writes)
         IN  Edited(IF w.how = "put" THEN Put(chat, w) ELSE SelectSeq(chat, LAMBDA m : m.id # w.id),
                    Tail(writes))

Added == state.list \o Gather(Writes({"add"}), LAMBDA w : <<w.value>>)

NewList == IF Writes({"overwrite"}) = <<>> THEN Added ELSE <<Writes({"overwrite"})[1].value>>

\* Such a step raises InvalidUpdateError, and is never committed.
Conflicts == Len(Writes({"set"})) > 1 \/ Len(Writes({"overwrite"})) > 1

Commit ==
    /\ Len(finished) = Len(Sorted(Tasks)) /\ ~Conflicts
    /\ state' = [plain |-> IF Writes({"set"}) = <<>> THEN state.plain ELSE Writes({"set"})[1].value,
                 list  |-> NewList,
                 chat  |-> Edited(state.chat, Writes({"put", "remove"}))]
    /\ finished' = <<>> /\ steps' = steps + 1

Choices(task) ==
    LET Write(how, id) == [how |-> how, id |-> id, value |-> 10 * steps + task]
    IN  {Write(how, 0) : how \in {"set", "add", "overwrite"}}
            \cup {Write("put", id) : id \in Ids}
            \cup {Write("remove", id) : id \in IdsOf(state.chat)}

Next == steps < Steps /\ (Commit \/ \E task \in Tasks : \E w \in Choices(task) : Finish(task, w))

Spec == Init /\ [][Next]_vars

-----------------------------------------------------------------------------

Made(how) == {f \in Range(finished) : f.write.how = how}

NoPlainWriteIsLost ==
    [][\A f \in Made("set") : state'.plain = f.write.value]_steps

\* An Overwrite is the key's whole value, whatever the tasks beside it add.
OverwritesStand ==
    [][\A f \in Made("overwrite") : state'.list = <<f.write.value>>]_steps

IdsAreUnique == \A m, n \in DOMAIN state.chat : state.chat[m].id = state.chat[n].id => m = n

\* Of the tasks that name an id, the last in order decides.  Other messages are left alone.
TheLastTaskDecides ==
    [][\A id \in Ids :
          LET naming   == {f \in Made("put") \cup Made("remove") : f.write.id = id}
              last     == CHOOSE f \in naming : \A g \in naming : g.task <= f.task
              Of(chat) == {m.value : m \in {m \in Range(chat) : m.id = id}}
          IN  Of(state'.chat) = IF naming = {} THEN Of(state.chat)
                                ELSE IF last.write.how = "put" THEN {last.write.value}
                                ELSE {}]_steps

-----------------------------------------------------------------------------
\* For broken/.  Each replaces the definition that its config names.

NoConflicts == FALSE

OverwriteThenAdd ==
    IF Writes({"overwrite"}) = <<>> THEN Added
    ELSE Gather(Writes({"overwrite"}) \o Writes({"add"}), LAMBDA w : <<w.value>>)

AlwaysAppend(chat, w) == Append(chat, [id |-> w.id, value |-> w.value])

AsTheyCame == finished

=============================================================================
