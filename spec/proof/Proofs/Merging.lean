import Proofs.Clients
/-! The values of each namespace are its history's writes, and its history has each task once. -/
namespace Surestep
variable {V : Type} {app : App V} {th : Thread V}

theorem flatMap_congr {A B : Type} {xs : List A} {f g : A → List B} (h : ∀ x ∈ xs, f x = g x) :
    xs.flatMap f = xs.flatMap g := by
  simp only [List.flatMap_def, List.map_congr_left h]

@[simp, grind =] theorem move_merged {ns m next other} :
    (th.move ns m next).merged other =
    th.merged other ++ if other = ns then m.outcomes else [] := by
  by_cases same : other = ns <;> simp [Thread.merged, same]

/-- A move merges every saved outcome of the step and ends that step, or else merges none. -/
theorem Moves.outcomes {ns m next} (h : Moves app th ns m next) (sound : Sound app th) :
    m.outcomes = (plan (th.state ns)).filterMap (th.outcome ns) ∧
      next.step = (th.state ns).step + 1 ∨
    m.outcomes = [] ∧ ∀ t ∈ plan (th.state ns), t.node = START ∨ t ∈ plan next := by
  cases h with
  | input => grind [Move.outcomes, Thread.finished, begin]
  | command h => exact .inr ⟨rfl, fun _ due => .inr (plan_steer h due)⟩
  | @enter t ns _ _ new => exact .inr ⟨rfl, by simp [(sound.blank t ns (.inl new)).1]⟩
  | step _ _ _ h => exact .inl ⟨rfl, (commit_eq h).2.1⟩

structure Ledger (th : Thread V) (ns : Path) : Prop where
  saved : ∀ o ∈ th.merged ns, th.outcome ns o.task = some o ∧ o.task.step < (th.state ns).step
  once : (th.merged ns).Pairwise (·.task ≠ ·.task)
  all : ∀ t o, th.outcome ns t = some o → t.node ≠ START → t ∉ plan (th.state ns) → o ∈ th.merged ns

theorem Stored.ledger (h : Stored app th) (ns) : Ledger th ns := by
  induction h with
  | new => constructor <;> simp [Thread.merged, Thread.outcome]
  | @change th _ stored change ih =>
    have ⟨saved, once, all⟩ := ih
    have keeps := @change.keeps_outcome
    cases change with
    | questions => exact ⟨saved, once, all⟩
    | result due =>
      refine ⟨fun o has => ⟨keeps (saved o has).1, (saved o has).2⟩, once, fun t o h a b => ?_⟩
      exact all t o (by grind [Thread.outcome]) a b
    | @move at' m next moves =>
      by_cases same : ns = at'
      case neg => constructor <;> simpa [same]
      subst same
      have shape := moves.shape
      have new : ∀ o ∈ m.outcomes, th.outcome ns o.task = some o ∧
          o.task.step = (th.state ns).step ∧ next.step = (th.state ns).step + 1 := by
        grind [moves.outcomes stored.sound, → task_of_outcome, → step_of_mem_plan]
      refine ⟨by grind, ?_, by grind [moves.outcomes stored.sound]⟩
      simp only [move_merged, if_true, List.pairwise_append]
      refine ⟨once, ?_, by grind⟩
      obtain ⟨h, _⟩ | ⟨h, _⟩ := moves.outcomes stored.sound <;> rw [h]
      · exact (nodup_plan (stored.sound.nodup ns)).filterMap _ (by grind [→ task_of_outcome])
      · exact .nil

theorem tasksAreMergedOnce : Promise.TasksAreMergedOnce := by
  intro V app events w ns h
  have stored := (worldOk h).stored
  have ⟨saved, once, all⟩ := stored.ledger ns
  refine ⟨List.pairwise_map.2 once, by grind, fun t o h own over => all t o h own ?_⟩
  have ⟨_, _, root, ended, _⟩ := stored.sound
  cases ns <;> grind [Option.isSome_iff_exists]

theorem shownIsSaved : Promise.ShownIsSaved := by
  intro V app events w ns o h shown
  grind [(worldOk h).shown ns o shown, ((worldOk h).stored.ledger ns).saved]

section
variable {key : Key} {reducer : V → V → V} (reduced : app.reducer key = some reducer)
include reduced

theorem writesTo_filter {keep : Write V → Bool} {writes}
    (h : ∀ w, app.isPlain w.key = false → keep w) :
    writesTo key (writes.filter keep) = writesTo key writes := by
  simp only [writesTo, List.filter_filter]
  congr 1
  exact List.filter_congr (by grind [Schema.isPlain])

theorem writesTo_competing (steered outcomes) :
    writesTo key (competing app.toSchema steered outcomes) =
    writesTo key (outcomes.flatMap (·.writes)) := by
  simp only [competing, writesTo_flatMap]
  exact flatMap_congr fun _ _ => writesTo_filter reduced (by grind [isEcho])

theorem Stored.values (h : Stored app th) (ns) : (th.state ns).values key =
    reduce reducer ((app.blank ns).values key)
      (writesTo key ((th.history ns).flatMap (Move.writes (·.writes)))) := by
  induction h with
  | new => rfl
  | change _ change ih =>
    cases change with
    | questions | result => exact ih
    | @move at' m next moves =>
      by_cases same : ns = at'
      case neg => simpa [same] using ih
      subst same
      simp only [move_state, move_history, if_true, List.flatMap_append, writesTo_append,
        reduce_append, ← ih, List.flatMap_singleton]
      cases moves with
      | input | enter =>
        simp only [begin, merge, reduced, Move.writes, Move.outcomes, Option.getD_some]
        split <;> simp only [writesTo_competing reduced]
      | command h => simp [steer_eq h, merge, reduced, Move.writes]
      | step _ _ _ h =>
        simp [(commit_eq h).1, merge, reduced, Move.writes, Move.outcomes,
          writesTo_competing reduced]

theorem Stored.wrote (h : Stored app th) (t up) : writesTo key (th.state (t :: up)).wrote =
    writesTo key ((withoutInput (th.merged (t :: up))).flatMap (·.writes)) := by
  induction h with
  | new => simp [Thread.merged, withoutInput]
  | change _ change ih =>
    cases change with
    | questions | result => exact ih
    | @move at' m next moves =>
      by_cases same : t :: up = at'
      case neg => simpa [same] using ih
      subst same
      cases moves with
      | enter => simpa [begin, Move.outcomes] using ih
      | step _ _ _ h =>
        simp only [move_state, move_merged, if_true, (commit_eq h).2.2.2, writesTo_append,
          ih, withoutInput, List.filter_append, List.flatMap_append, Move.outcomes,
            writesTo_flatMap]
        congr 1
        exact flatMap_congr fun _ _ => writesTo_filter reduced (by grind [isEcho])

theorem Stored.authors_writes (h : Stored app th) (depth ns o) (merged : o ∈ th.merged ns) :
    writesTo key ((authors app th depth ns o).flatMap (·.2.writes)) = writesTo key o.writes := by
  induction depth generalizing ns o with
  | zero => simp [authors]
  | succ depth ih =>
    rw [authors]
    split
    case isFalse => simp
    case isTrue shared =>
      obtain ⟨r, saved, same⟩ := Option.map_eq_some_iff.1 ((h.ledger ns).saved o merged).1
      have given := (h.sound.ended _ _ _ saved).2 shared.1
      have plain (writes : List (Write V)) :
          writesTo key (writes.filter (app.isPlain ·.key)) = [] := by
        simp +contextual [writesTo, Schema.isPlain, reduced]
      conv => rhs; rw [← same]
      simp only [outcomeOf, given, Option.getD_some, handBack, shared.2, Option.isSome_none,
        Bool.false_eq_true, if_false, writesTo_append, plain, List.append_nil]
      rw [writesTo_filter reduced (by simp), h.wrote reduced, List.flatMap_assoc, writesTo_flatMap,
        writesTo_flatMap]
      exact flatMap_congr fun inner has => ih _ _ (List.mem_filter.1 has).1
end

theorem authors_inside {depth ns o author} (h : author ∈ authors app th depth ns o) :
    o.task :: ns <:+ author.1 := by
  induction depth generalizing ns o with
  | zero => simp_all [authors]
  | succ depth ih =>
    rw [authors] at h
    split at h
    · obtain ⟨_, _, h⟩ := List.mem_flatMap.1 h
      exact (List.suffix_cons ..).trans (ih h)
    · simp_all

theorem Stored.authors_differ (h : Stored app th) (depth ns) {outcomes : List (Outcome V)}
    (once : outcomes.Pairwise (·.task ≠ ·.task)) :
    (outcomes.flatMap (authors app th depth ns)).Pairwise (·.1 ≠ ·.1) := by
  induction depth generalizing ns outcomes <;>
    refine List.pairwise_flatMap.2 ⟨fun o _ => ?_, once.imp fun differ a ha b hb same => differ ?_⟩
  case zero.refine_1 => simp [authors]
  case succ.refine_1 ih _ =>
    rw [authors]
    split
    · exact ih _ ((h.ledger _).once.filter _)
    · simp
  all_goals
    have := List.suffix_of_suffix_length_le (authors_inside ha) (same ▸ authors_inside hb) (by simp)
    exact (List.cons.inj (this.eq_of_length (by simp))).1

theorem writesAreMergedOnce : Promise.WritesAreMergedOnce := by
  intro V app events w ns depth key reducer h reduced
  have stored := (worldOk h).stored
  refine ⟨?_, List.pairwise_map.2 (stored.authors_differ depth ns (stored.ledger ns).once)⟩
  rw [stored.values reduced, writesTo_flatMap, writesTo_flatMap]
  congr 1
  refine flatMap_congr fun m has => ?_
  have each o (h : o ∈ m.outcomes) :=
    (stored.authors_writes reduced depth ns o (List.mem_flatMap.2 ⟨m, has, h⟩)).symm
  cases m with
  | command => rfl
  | input | step =>
    simp only [Move.writes]
    rw [writesTo_flatMap, writesTo_flatMap]
    exact flatMap_congr each

theorem echoesUndoNoCommand : Promise.EchoesUndoNoCommand := by
  intro V schema g s steered next command outcomes key h committed written echoed
  have none : writesTo key (competing schema steered.steered outcomes) = [] := by
    have : key ∈ steered.steered := by simp only [steer_eq h, List.mem_append, written, or_true]
    simp only [writesTo, competing, List.map_eq_nil_iff, List.filter_eq_nil_iff, List.mem_flatMap,
      List.mem_filter]
    grind
  simp [(commit_eq committed).1, merge, none, reduce]

end Surestep
