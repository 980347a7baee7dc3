import Proofs.Clients
/-! Each saved result is what `runTask` gives, so each history is a sequential run. -/
namespace Surestep
variable {V : Type} {app : App V} {code : Code V} {th th' : Thread V}

theorem mapM_eq_filterMap {A B : Type} {f g : A → Option B} {xs : List A}
    (h : ∀ x ∈ xs, (g x).isSome ∧ ∀ y, g x = some y → f x = some y) :
    xs.mapM f = some (xs.filterMap g) := by
  induction xs with
  | nil => rfl
  | cons x xs ih =>
    obtain ⟨y, hy⟩ := Option.isSome_iff_exists.1 (h x (by simp)).1
    simp [ih (by grind), hy, (h x (by simp)).2 y hy]

structure Explained (app : App V) (code : Code V) (th : Thread V) : Prop where
  history : ∀ ns, Sequential app code ns (th.history ns) (th.state ns)
  outcome : ∀ ns t o, t ∈ plan (th.state ns) → th.outcome ns t = some o →
    runTask app code ns (th.state ns) t = some o
  /-- A subgraph that goes on from its checkpoint ends as if it had run from the beginning. -/
  subgraph : ∀ ns t, t ∈ plan (th.state ns) → (th.state (t :: ns)).step > 0 →
    runGraph app code (t :: ns)
      (begin app.toSchema (app.blank (t :: ns)) (inputOf app.toSchema (th.state ns) t)) =
    runGraph app code (t :: ns) (th.state (t :: ns))

theorem Explained.step (ih : Explained app code th) {ns}
    (saved : ∀ t ∈ plan (th.state ns), (th.results (t :: ns)).isSome) :
    (plan (th.state ns)).mapM (runTask app code ns (th.state ns)) =
      some ((plan (th.state ns)).filterMap (th.outcome ns)) :=
  mapM_eq_filterMap fun t due =>
    ⟨by simpa [Thread.outcome] using saved t due, fun o => ih.outcome ns t o due⟩

theorem Explained.move (ih : Explained app code th) (sound : Sound app th) {ns m next}
    (moves : Moves app th ns m next) (calm : (th.move ns m next).HasNoLateCommand) :
    Explained app code (th.move ns m next) := by
  have early {command late} (h : m = .command command late) (root : ns = []) : late = false := by
    have := calm command
    grind
  have fresh : ∀ t ∈ plan next, th.results (t :: ns) = none ∧ (th.state (t :: ns)).step = 0 := by
    intro t due
    have := sound.planned t ns
    have := step_of_mem_plan due
    have := @step_of_mem_plan _ (th.state ns) t
    suffices t.step ≥ (th.state ns).step ∧ (t ∈ plan (th.state ns) → ¬ th.hasSaved (t :: ns)) by
      simp only [Thread.hasSaved] at this
      cases h : th.results (t :: ns) <;> simp [h] at * <;> grind
    cases moves with
    | input | enter => simp only [begin] at *; grind
    | step _ _ _ h => have := (commit_eq h).2.1; grind
    | command h =>
      exact ⟨by simp [step_of_mem_plan due, steer_eq h], List.any_eq_false.1 (early rfl rfl) t⟩
  refine ⟨fun other => ?_, ?_, fun up t => ?_⟩
  · by_cases same : other = ns
    case neg => simpa [same] using ih.history other
    simp only [same, move_history, move_state, if_true]
    cases moves with
    | enter => exact .input (ih.history _) nofun
    | step _ busy saved h => exact .step (ih.history _) busy (ih.step saved) h
    | command h => exact early rfl rfl ▸ .command (ih.history _) h
    | input =>
      refine .input (ih.history _) fun o kept => ?_
      have : ∃ t ∈ plan (th.state []), th.outcome [] t = some o := by grind [Thread.finished]
      grind [task_of_outcome, ih.outcome []]
  · grind [ih.outcome, Thread.outcome]
  · by_cases inner : t :: up = ns
    case neg => grind [ih.subgraph up t]
    subst inner
    have outer : up ≠ t :: up := (List.cons_ne_self _ _).symm
    simp only [move_state, outer, if_true, if_false]
    intro due _
    cases moves with
    | enter _ _ new => rw [(sound.blank t up (.inl new)).1]
    | step _ busy saved h =>
      rw [ih.subgraph up t due (by grind [sound.blank t up, plan_blank]), runGraph]
      simp [busy, ih.step saved, h]

theorem Stored.explained (h : Stored app th) (follows : th.Follows code)
    (calm : th.HasNoLateCommand) : Explained app code th := by
  induction h with
  | new => exact ⟨fun _ => .blank, by simp, by simp⟩
  | @change th _ stored change ih =>
    replace ih := ih (fun _ _ saved => follows _ _ (change.keeps_results saved))
      fun command late => calm command ((change.extends_history []).subset late)
    cases change with
    | questions => exact ⟨ih.history, ih.outcome, ih.subgraph⟩
    | move moves => exact ih.move stored.sound moves calm
    | @result t ns r _ seen =>
      refine ⟨ih.history, fun up u o due saved => ?_, ih.subgraph⟩
      by_cases same : u :: up = t :: ns
      case neg =>
        exact ih.outcome up u o due (by simpa only [Thread.outcome, put, if_neg same] using saved)
      cases same
      have reply := follows (t :: ns) r (by simp)
      have ⟨ended, inner⟩ := stored.sound.view seen
      simp only [Thread.outcome, put_apply, if_true, Option.map_some, reply] at saved
      rw [← saved, runTask]
      cases sub : app.isSubgraph ns t
      · simp_all [Thread.view]
      · simp only [if_true, ih.subgraph ns t due (inner sub).1]
        rw [runGraph]
        simp [ended, (inner sub).2]

theorem threadIsSequential : Promise.ThreadIsSequential := by
  intro V app events w h calm
  refine ⟨⟨fun path _ => ((w.store.results path).map (·.reply)).getD {}, ?_⟩,
    fun code ns follows => ?_⟩
  · intro _ _ saved; simp [saved]
  · exact ((worldOk h).stored.explained follows calm).history ns

/-- A move has only one result. -/
theorem Sequential.unique {ns history a b} (ha : Sequential app code ns history a)
    (hb : Sequential app code ns history b) : a = b := by
  suffices ∀ {other b}, Sequential app code ns other b → history = other → a = b from this hb rfl
  clear hb
  induction ha <;> intro _ _ hb same <;> cases hb <;> simp at same <;> grind

theorem Sequential.earlier {ns earlier later s} (h : Sequential app code ns (earlier ++ later) s) :
    ∃ s, Sequential app code ns earlier s := by
  induction later using snoc_induction generalizing s with
  | nil => exact ⟨s, by simpa using h⟩
  | snoc later last ih =>
    rw [← List.append_assoc] at h
    generalize same : earlier ++ later ++ [last] = other at h
    cases h with
    | blank => simp at same
    | step prior | input prior | command prior =>
      exact ih ((List.append_singleton_inj.1 same).1 ▸ prior)

theorem Sequential.next_step {ns earlier outcomes later last s}
    (h : Sequential app code ns (earlier ++ .step outcomes :: later) last)
    (before : Sequential app code ns earlier s) :
    plan s ≠ [] ∧ (plan s).mapM (runTask app code ns s) = some outcomes := by
  rw [List.append_cons] at h
  obtain ⟨_, h⟩ := h.earlier
  generalize same : earlier ++ [Move.step outcomes] = other at h
  cases h <;> simp at same
  case step prior busy ran _ =>
    obtain ⟨rfl, rfl⟩ := same
    exact prior.unique before ▸ ⟨busy, ran⟩

theorem resultIsUnique : Promise.ResultIsUnique := by
  intro V app code _ _ w₁ w₂ earlier steps₁ steps₂ h₁ h₂ both e₁ e₂
  have ⟨follows₁, calm₁, end₁⟩ := both w₁ (by simp)
  have ⟨follows₂, calm₂, end₂⟩ := both w₂ (by simp)
  have a := e₁ ▸ ((worldOk h₁).stored.explained follows₁ calm₁).history []
  have b := e₂ ▸ ((worldOk h₂).stored.explained follows₂ calm₂).history []
  suffices same : steps₁ = steps₂ from ⟨same, a.unique (same ▸ b)⟩
  clear e₁ e₂
  induction steps₁ generalizing earlier steps₂ with
  | nil =>
    cases steps₂ with
    | nil => rfl
    | cons => exact absurd end₁ (b.next_step (by simpa using a)).1
  | cons x _ ih =>
    cases steps₂ with
    | nil => exact absurd end₂ (a.next_step (by simpa using b)).1
    | cons y rest =>
      obtain ⟨_, before⟩ := a.earlier
      cases (a.next_step before).2.symm.trans (b.next_step before).2
      rw [ih (earlier ++ [.step x]) rest (by simpa using a) (by simpa using b)]

end Surestep
