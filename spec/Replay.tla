------------------------------- MODULE Replay -------------------------------
(***************************************************************************)
(* Walks through recorded traces.  Each has an initial state of its own,   *)
(* and is accepted if some behaviour consumes all of its events.           *)
(***************************************************************************)
EXTENDS Naturals, Sequences, TLC

CONSTANTS
    Events,     \* each distinct event, once
    Traces,     \* a sequence of [setting, events], with indexes into Events
    Verbose     \* whether to print each position reached, or only the last

VARIABLES trace, position

Setting == Traces[trace].setting

Event == Events[Traces[trace].events[position + 1]]

Rewind == trace \in DOMAIN Traces /\ position = 0

Consume(Action) ==
    /\ position < Len(Traces[trace].events)
    /\ Action
    /\ position' = position + 1 /\ UNCHANGED trace
    /\ (Verbose \/ position' = Len(Traces[trace].events)) => PrintT(<<"reached", trace, position'>>)

\* An action that no event shows.
Unseen(Action) == Action /\ UNCHANGED <<trace, position>>

=============================================================================
