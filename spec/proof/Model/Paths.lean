import Model.Frontier
/-! The paths that `surestep check --tlc` explores: `Paths.tla`. They have no values. -/
namespace Surestep
variable {V : Type}

/-- Keeps one Send for each target, so that there are only finitely many frontiers. -/
def Frontier.distinct (f : Frontier Unit) : Frontier Unit :=
  { f with sends := (sorted (f.sends.map (·.node))).map (⟨·, []⟩) }

/-- `Explored g listed path f` says that the search reaches `f` by way of `path`. A path has the set
of nodes that ran at each step, and `[]` for each input. A task may have any `listed` outcome. -/
inductive Explored (g : Graph) (listed : Outcome Unit → Prop) :
    List (List Node) → Frontier Unit → Prop
  | blank : Explored g listed [] {}
  | input {path f} : Explored g listed path f → Explored g listed (path ++ [[]]) f.enter
  | step {path f outcomes} : Explored g listed path f →
      f.due ≠ [] →
      outcomes.map (·.task.node) = f.due →
      (∀ o ∈ outcomes, listed o) →
      Explored g listed (path ++ [sorted f.due]) (advance g f outcomes).distinct

/-- The targets that run in the next step. A Send does not wait, even for a deferred node. -/
def Outcome.startsNow (g : Graph) (o : Outcome V) : List Node :=
  o.goto.filter (· ∉ g.deferred) ++ o.sends.map (·.node)

def Outcome.startsLater (g : Graph) (o : Outcome V) : List Node := o.goto.filter (· ∈ g.deferred)

end Surestep
