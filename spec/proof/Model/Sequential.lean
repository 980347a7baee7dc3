import Model.Thread
/-!
What a graph means: one task at a time, with no storage, no clients and no faults.

`none` stands for a conflict, or for a run that never ends. `partial_fixpoint` lets a function
loop for ever, as Python's may.
-/
namespace Surestep
variable {V : Type}

/-- The user's nodes and routers as one function. Answers to questions are taken to be fixed. -/
abbrev Code (V : Type) := Path → View V → Reply V

mutual

def runTask (app : App V) (code : Code V) (ns : Path) (s : State V) (task : Task) :
    Option (Outcome V) := do
  let path := task :: ns
  if app.isSubgraph ns task then
    let first := begin app.toSchema (app.blank path) (inputOf app.toSchema s task)
    let view := viewAfter app.toSchema s task (← runGraph app code path first)
    return outcomeOf task view (code path view)
  else
    return outcomeOf task (viewOf s task) (code path (viewOf s task))
partial_fixpoint

def runGraph (app : App V) (code : Code V) (ns : Path) (s : State V) : Option (State V) := do
  if plan s = [] then return s
  let outcomes ← (plan s).mapM fun task => runTask app code ns s task
  runGraph app code ns (← commit app.toSchema (app.graph ns) s outcomes)
partial_fixpoint

end

/-- `Sequential app code ns history s` says that a sequential run makes the moves of `history`, and
comes to `s`. Each line is one way to make such a run, from the premises before its last arrow. -/
inductive Sequential (app : App V) (code : Code V) (ns : Path) : List (Move V) → State V → Prop
  | blank : Sequential app code ns [] (app.blank ns)
  | step {history s outcomes next} : Sequential app code ns history s →
      plan s ≠ [] →
      (plan s).mapM (runTask app code ns s) = some outcomes →
      commit app.toSchema (app.graph ns) s outcomes = some next →
      Sequential app code ns (history ++ [.step outcomes]) next
  | input {history s writes finished} : Sequential app code ns history s →
      (∀ o ∈ finished, o.task ∈ plan s ∧ runTask app code ns s o.task = some o) →
      Sequential app code ns (history ++ [.input writes finished])
        (begin app.toSchema s writes finished)
  | command {history s command next} : Sequential app code ns history s →
      steer app.toSchema (app.graph ns) s command = some next →
      Sequential app code ns (history ++ [.command command false]) next

end Surestep
