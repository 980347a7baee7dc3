--------------------------- MODULE OwnershipCheck ---------------------------
(* Ownership for TLC, with no bound on the number of steps.                *)
EXTENDS Ownership

\* For each item, the place of the first that equals it.
Pattern(s) ==
    [i \in DOMAIN s |-> CHOOSE j \in 1..i : s[j] = s[i] /\ \A k \in 1..j - 1 : s[k] # s[i]]

\* Tokens, revisions and contents are only ever compared.  So two states that agree on which of
\* them are equal behave alike, and there are finitely many such classes.
UpToRenaming ==
    LET s == IF late = {} THEN Statement(1, None) ELSE CHOOSE s \in late : TRUE
        a == calls[1]
        b == calls[2]
    IN  <<backend, age, backend = "sqlite" /\ torn, late = {}, s.client, s.frees,
          a.is, a.lapsed, b.is, b.lapsed,
          Pattern(<<None, token, a.token, b.token, s.token>>),
          Pattern(<<None, revision, a.seen, b.seen, s.seen, s.to>>),
          Pattern(<<<<>>, store, a.view, b.view, s.view, Result(s)>>)>>

\* Any state in which RevisionsNameOneContent holds, reachable or not, over two tokens and three
\* revisions.  If every step from these keeps it, then it is inductive.
Anywhere ==
    \E content \in {[r \in 0..3 |-> IF r \in full THEN <<r>> ELSE <<>>] : full \in SUBSET (1..3)} :
        LET Owners == {[is |-> "owning", token |-> t, seen |-> r, view |-> content[r],
                        lapsed |-> TRUE] : t \in 1..2, r \in 0..3}
            Others == {[NoCall EXCEPT !.is = is, !.token = t, !.lapsed = TRUE] :
                          is \in {"displacing", "reading", "leaving"}, t \in 1..2}
            Writes == {[client |-> 1, token |-> o.token, seen |-> o.seen, view |-> o.view,
                        update |-> to, to |-> to, frees |-> frees] :
                          o \in Owners, to \in 0..3, frees \in BOOLEAN}
        IN  /\ backend \in Backends /\ fresh = 4 /\ torn = TRUE
            /\ revision \in {None, 1} /\ store = content[revision]
            /\ token \in {None, 1} /\ age \in 0..Lease + 1
            /\ late \in {{}} \cup IF backend = "sqlite" THEN {} ELSE {{s} : s \in Writes}
            /\ calls \in [Clients -> {NoCall} \cup Owners \cup
                                     IF backend = "sqlite" THEN Others ELSE {}]
            /\ RevisionsNameOneContent

InductiveSpec == Anywhere /\ [][Next]_vars

OneStep == fresh = 4

\* For broken/.  Each replaces the definition that its config names.

OneRevisionPerOwner(call) == call.token

PassesByTokenAlone(s) == IF backend = "sqlite" THEN revision = s.seen ELSE token = s.token

FreesAnyLease(c) == TRUE

FreeOnlyIfReleased == token = None

=============================================================================
