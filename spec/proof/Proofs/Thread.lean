import Proofs.Step
/-! The changes that a stored thread goes through, and what holds after any number of them. -/
namespace Surestep
variable {V : Type} {app : App V} {th th' : Thread V}

inductive Moves (app : App V) (th : Thread V) : Path → Move V → State V → Prop
  | input writes :
    Moves app th [] (.input writes th.finished)
      (begin app.toSchema (th.state []) writes th.finished)
  | command {command next} : steer app.toSchema (app.graph []) (th.state []) command = some next →
    Moves app th [] (.command command ((plan (th.state [])).any fun t => th.hasSaved [t])) next
  | enter {t ns} : th.isDue (t :: ns) → app.isSubgraph ns t → (th.state (t :: ns)).step = 0 →
    Moves app th (t :: ns) (.input (inputOf app.toSchema (th.state ns) t) [])
      (begin app.toSchema (th.state (t :: ns)) (inputOf app.toSchema (th.state ns) t))
  | step {ns next} : th.isDue ns → plan (th.state ns) ≠ [] →
    (∀ t ∈ plan (th.state ns), (th.results (t :: ns)).isSome) →
    commit app.toSchema (app.graph ns) (th.state ns)
      ((plan (th.state ns)).filterMap (th.outcome ns)) = some next →
    Moves app th ns (.step ((plan (th.state ns)).filterMap (th.outcome ns))) next

inductive Change (app : App V) (th : Thread V) : Thread V → Prop
  | move {ns m next} : Moves app th ns m next → Change app th (th.move ns m next)
  | result {t ns r} : th.isDue (t :: ns) → th.view app (th.state ns) t ns = some r.view →
    Change app th { th with results := put th.results (t :: ns) (some r) }
  | questions asked answers : Change app th { th with asked, answers }

inductive Stored (app : App V) : Thread V → Prop
  | new : Stored app { state := app.blank }
  | change {a b : Thread V} : Stored app a → Change app a b → Stored app b

@[grind =] theorem isDue_cons {t ns} : th.isDue (t :: ns) ↔
    t ∈ plan (th.state ns) ∧ th.results (t :: ns) = none ∧ th.isDue ns := by
  simp [Thread.isDue, and_assoc]

section
variable {ns other : Path} {m : Move V} {next : State V}
@[simp, grind =] theorem move_state :
    (th.move ns m next).state other = if other = ns then next else th.state other := rfl
@[simp, grind =] theorem move_history : (th.move ns m next).history other =
    if other = ns then th.history ns ++ [m] else th.history other := rfl
@[simp, grind =] theorem move_results : (th.move ns m next).results other = th.results other := rfl
@[simp] theorem move_asked : (th.move ns m next).asked = th.asked := rfl
@[simp] theorem move_answers : (th.move ns m next).answers = th.answers := rfl
@[simp, grind =] theorem move_outcome {t} : (th.move ns m next).outcome other t =
    th.outcome other t := rfl
end

theorem task_of_outcome {ns t o} (h : th.outcome ns t = some o) : o.task = t := by
  obtain ⟨_, _, rfl⟩ := Option.map_eq_some_iff.1 h
  rfl

/-- What the four kinds of move have in common. -/
theorem Moves.shape {ns m next} (h : Moves app th ns m next) : th.isDue ns ∧
    (next.step = (th.state ns).step + 1 ∨
      ns = [] ∧ next.step = (th.state ns).step ∧ ∀ t ∈ plan (th.state ns), t ∈ plan next) := by
  cases h with
  | input => exact ⟨rfl, .inl rfl⟩
  | command h => exact ⟨rfl, .inr ⟨rfl, by rw [steer_eq h], fun _ => plan_steer h⟩⟩
  | enter due => exact ⟨due, .inl rfl⟩
  | step due _ _ h => exact ⟨due, .inl (commit_eq h).2.1⟩

structure Sound (app : App V) (th : Thread V) : Prop where
  /-- Nothing is saved for a task that has yet to be planned. -/
  planned : ∀ t ns, (th.results (t :: ns)).isSome ∨ (th.state (t :: ns)).step > 0 →
    t.step < (th.state ns).step ∨ t ∈ plan (th.state ns)
  blank : ∀ t ns, (th.state (t :: ns)).step = 0 ∨ app.isSubgraph ns t = false →
    th.state (t :: ns) = app.blank (t :: ns) ∧ th.history (t :: ns) = []
  root : th.results [] = none
  ended : ∀ t ns r, th.results (t :: ns) = some r → plan (th.state (t :: ns)) = [] ∧
    (app.isSubgraph ns t → r.view.given = handBack app.toSchema t (th.state (t :: ns)))
  nodup : ∀ ns, (th.state ns).frontier.nodes.Nodup

theorem Sound.view (h : Sound app th) {read t ns view} (seen : th.view app read t ns = some view) :
    plan (th.state (t :: ns)) = [] ∧ (app.isSubgraph ns t →
      (th.state (t :: ns)).step > 0 ∧
      view = viewAfter app.toSchema read t (th.state (t :: ns))) := by
  grind [Thread.view, h.blank t ns, plan_blank]

theorem Stored.sound (h : Stored app th) : Sound app th := by
  induction h with
  | new => constructor <;> simp
  | @change th _ _ change ih =>
    cases change with
    | questions => exact ⟨ih.planned, ih.blank, ih.root, ih.ended, ih.nodup⟩
    | result due seen =>
      have := ih.view seen
      refine ⟨fun t ns => ?_, ih.blank, ih.root, fun t ns r => ?_, ih.nodup⟩
      · have := ih.planned t ns; grind
      · have := ih.ended t ns r; grind [viewAfter]
    | @move ns m next moves =>
      have shape := moves.shape
      refine ⟨fun t up => ?_, fun t up => ?_, ih.root, fun t up r => ?_, fun other => ?_⟩
      · have := ih.planned t up
        have := @step_of_mem_plan _ (th.state up) t
        grind
      · have := ih.blank t up
        cases moves <;> grind [plan_blank]
      · have := ih.ended t up r
        have : th.results (t :: up) = some r → t :: up ≠ ns := by grind
        grind
      · have : next.frontier.nodes.Nodup := by
          cases moves with
          | input | enter => simp [begin, Frontier.enter]
          | command h => rw [steer_eq h]; grind [redirect, nodup_defer, nodup_sorted, ih.nodup []]
          | step _ _ _ h => rw [(commit_eq h).2.2.1]; exact nodup_defer ..
        by_cases same : other = ns <;> simp [same, this, ih.nodup]

theorem Change.keeps_results (h : Change app th th') {path r} (saved : th.results path = some r) :
    th'.results path = some r := by
  cases h <;> grind

theorem Change.keeps_outcome (h : Change app th th') {ns t o} (saved : th.outcome ns t = some o) :
    th'.outcome ns t = some o := by
  obtain ⟨r, result, rfl⟩ := Option.map_eq_some_iff.1 saved
  simp [Thread.outcome, h.keeps_results result]

theorem Change.extends_history (h : Change app th th') (ns) : th.history ns <+: th'.history ns := by
  cases h <;> simp only [move_history, List.prefix_refl]
  split <;> simp [*]

end Surestep
