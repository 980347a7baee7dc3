import Proofs.Clients
/-! The search can follow any run, since `advance` depends only on sets of nodes. -/
namespace Surestep
variable {V W : Type} {app : App V} {th : Thread V}

/-- The two frontiers differ at most in which of their due nodes are Sends, and how many. -/
structure Alike (f : Frontier V) (f' : Frontier W) : Prop where
  due : ∀ n, n ∈ f.due ↔ n ∈ f'.due
  arrived : f.arrived = f'.arrived
  deferred : f.deferred = f'.deferred

theorem defer_alike {g} {f : Frontier V} {f' : Frontier W}
    (now : ∀ n, n ∈ f.nodes ∧ n ∉ g.deferred ∨ n ∈ f.sends.map (·.node) ↔
      n ∈ f'.nodes ∧ n ∉ g.deferred ∨ n ∈ f'.sends.map (·.node))
    (later : ∀ n ∈ g.deferred, n ∈ f.nodes ↔ n ∈ f'.nodes)
    (arrived : f.arrived = f'.arrived) (deferred : f.deferred = f'.deferred) :
    Alike (defer g f) (defer g f') := by
  have idle {U} (f : Frontier U) :
      ((sorted (f.nodes.filter (· ∉ g.deferred))).isEmpty && f.sends.isEmpty) = true ↔
      ∀ n, ¬ (n ∈ f.nodes ∧ n ∉ g.deferred ∨ n ∈ f.sends.map (·.node)) := by
    cases f.sends <;> simp [List.filter_eq_nil_iff]
    exact ⟨_, fun _ h => absurd rfl h⟩
  have waiting : sorted (f.deferred ++ f.nodes.filter (· ∈ g.deferred)) =
      sorted (f'.deferred ++ f'.nodes.filter (· ∈ g.deferred)) := sorted_eq_iff.2 (by grind)
  simp only [defer, waiting, arrived]
  by_cases h : ∀ n, ¬ (n ∈ f'.nodes ∧ n ∉ g.deferred ∨ n ∈ f'.sends.map (·.node))
  · rw [if_pos ((idle f).2 (by simpa only [now] using h)), if_pos ((idle f').2 h)]
    refine ⟨fun n => ?_, rfl, rfl⟩
    simp only [Frontier.due, List.mem_append, (not_or.1 (h n)).2, (not_or.1 (mt (now n).1 (h n))).2]
  · rw [if_neg (mt (idle f).1 (by simpa only [now] using h)), if_neg (mt (idle f').1 h)]
    refine ⟨fun n => ?_, rfl, rfl⟩
    simpa only [Frontier.due, List.mem_append, mem_sorted, List.mem_filter,
      decide_eq_true_eq] using now n

theorem advance_alike {g} {f : Frontier V} {f' : Frontier W} {step step'} (alike : Alike f f')
    (ran : ∀ n, n ∈ step.map (·.task.node) ↔ n ∈ step'.map (·.task.node))
    (now : ∀ n, n ∈ step.flatMap (·.startsNow g) ↔ n ∈ step'.flatMap (·.startsNow g))
    (later : ∀ n, n ∈ step.flatMap (·.startsLater g) ↔ n ∈ step'.flatMap (·.startsLater g)) :
    Alike (advance g f step) (advance g f' step') := by
  simp only [advance, arrive, successors, alike.arrived, ran]
  generalize List.filter _ (g.joins.flatMap _) = arrived
  generalize (List.map _ (g.edges.filter _) ++ _ : List Node) = next
  have split_now {U} (step : List (Outcome U)) n : n ∈ step.flatMap (·.startsNow g) ↔
      n ∈ step.flatMap (·.goto) ∧ n ∉ g.deferred ∨ n ∈ (step.flatMap (·.sends)).map (·.node) := by
    simp only [Outcome.startsNow, List.mem_flatMap, List.mem_append, List.mem_filter, List.mem_map]
    grind
  have split_later {U} (step : List (Outcome U)) n : n ∈ step.flatMap (·.startsLater g) ↔
      n ∈ step.flatMap (·.goto) ∧ n ∈ g.deferred := by
    simp only [Outcome.startsLater, List.mem_flatMap, List.mem_filter]
    grind
  simp only [split_now, split_later] at now later
  refine defer_alike (fun n => ?_) (fun n => ?_) rfl alike.deferred <;>
    simp only [List.mem_append, or_and_right, or_assoc, now]
  intro deferred
  simpa only [deferred, and_true] using or_congr_right (a := n ∈ next) (later n)

theorem choose_each {A : Type} {P : Node → Prop} {Q : Node → A → Prop} (default : A)
    (h : ∀ n, P n → ∃ a, Q n a) : ∃ pick : Node → A, ∀ n, P n → Q n (pick n) := by
  classical exact ⟨fun n => if p : P n then (h n p).choose else default,
    fun n p => by simpa [p] using (h n p).choose_spec⟩

theorem Explored.follow {g listed path f'} {f : Frontier V} {step} (h : Explored g listed path f')
    (alike : Alike f f') (busy : f.due ≠ []) (ran : step.map (·.task.node) = f.due)
    (covers : Covers g listed step) :
    ∃ next, Explored g listed (path ++ [sorted f.due]) next ∧ Alike (advance g f step) next := by
  obtain ⟨pick, picked⟩ := choose_each { task := ⟨0, 0, none⟩ } covers
  simp only [ran, alike.due, sorted_eq_iff] at picked
  have nodes : (f'.due.map pick).map (·.task.node) = f'.due :=
    List.map_map.trans ((List.map_congr_left fun n has => (picked n has).2.1).trans (List.map_id _))
  have due o (has : o ∈ step) : o.task.node ∈ f'.due :=
    (alike.due _).1 (ran ▸ List.mem_map_of_mem has)
  have same {targets : Outcome V → List Node} {targets' : Outcome Unit → List Node}
      (h : ∀ node ∈ f'.due,
      ∀ n, n ∈ targets' (pick node) ↔ n ∈ (step.filter (·.task.node = node)).flatMap targets) n :
      n ∈ step.flatMap targets ↔ n ∈ (f'.due.map pick).flatMap targets' := by
    simp only [List.flatMap_map, List.mem_flatMap, List.mem_filter, decide_eq_true_eq] at h ⊢
    exact ⟨fun ⟨o, a, b⟩ => ⟨_, due o a, (h _ (due o a) n).2 ⟨o, ⟨a, rfl⟩, b⟩⟩,
      fun ⟨node, a, b⟩ => ((h node a n).1 b).imp fun _ p => ⟨p.1.1, p.2⟩⟩
  have ⟨due, arrived, deferred⟩ :=
    advance_alike (g := g) alike (by simpa only [ran, nodes] using alike.due)
    (same fun node has => (picked node has).2.2.1) (same fun node has => (picked node has).2.2.2)
  rw [sorted_eq_iff.2 alike.due]
  refine ⟨_, h.step ?_ nodes (List.forall_mem_map.2 fun n has => (picked n has).1), fun n => ?_,
    arrived, deferred⟩
  · simpa only [ne_eq, List.eq_nil_iff_forall_not_mem, alike.due] using busy
  · rw [due]; simp [Frontier.distinct, Frontier.due]

theorem Stored.explored (h : Stored app th) {ns listed}
    (unsteered : ∀ command late, .command command late ∉ th.history ns)
    (covers : ∀ step, .step step ∈ th.history ns → Covers (app.graph ns) listed step) :
    ∃ f, Explored (app.graph ns) listed ((th.history ns).map Move.ran) f ∧
      Alike (th.state ns).frontier f := by
  induction h with
  | new => exact ⟨_, .blank, by simp [Frontier.due], by simp, by simp⟩
  | @change th _ _ change ih =>
    have earlier := (change.extends_history ns).subset
    obtain ⟨f, explored, alike⟩ :=
      ih (fun _ _ has => unsteered _ _ (earlier has)) fun _ has => covers _ (earlier has)
    cases change with
    | questions | result => exact ⟨f, explored, alike⟩
    | @move at' m next moves =>
      by_cases same : ns = at'
      case neg => simpa [same] using ⟨f, explored, alike⟩
      subst same
      simp only [move_history, move_state, if_true, List.map_append] at unsteered covers ⊢
      cases moves with
      | input | enter => exact ⟨_, explored.input, fun _ => .rfl, alike.arrived, alike.deferred⟩
      | command => exact absurd (List.mem_append_right _ (.head _)) (unsteered _ _)
      | step _ busy saved h =>
        have nodes (tasks : List Task) (saved : ∀ t ∈ tasks, (th.results (t :: ns)).isSome) :
            (tasks.filterMap (th.outcome ns)).map (·.task.node) = tasks.map (·.node) := by
          induction tasks with
          | nil => rfl
          | cons t _ ih =>
            obtain ⟨r, h⟩ := Option.isSome_iff_exists.1 (saved t (by simp))
            simp [Thread.outcome, h, outcomeOf, ih (by grind)]
        have ran := (nodes _ saved).trans (plan_nodes _)
        rw [List.map_singleton, Move.ran, ran, (commit_eq h).2.2.1]
        exact explored.follow alike (by simpa [← plan_nodes]) ran (covers _ (by simp))

theorem pathsIncludeEveryRun : Promise.PathsIncludeEveryRun := by
  intro V app events w ns listed h unsteered covers
  obtain ⟨f, explored, alike⟩ := (worldOk h).stored.explored unsteered covers
  exact ⟨f, explored, (sorted_eq_iff.2 alike.due).symm⟩

theorem subsetsOfTargetsCover : Promise.SubsetsOfTargetsCover := by
  intro V g targets step within node _
  let real := step.filter (·.task.node = node)
  refine ⟨{ task := ⟨0, node, none⟩, goto := real.flatMap (·.goto),
            sends := (real.flatMap (·.sends)).map (⟨·.node, []⟩) }, ?_, rfl, ?_⟩
  all_goals
    simp only [real, sorted_eq_iff, Outcome.StaysWithin, Outcome.startsNow, Outcome.startsLater,
      List.map_map, Function.comp_def, List.mem_append, List.mem_flatMap, List.mem_filter,
      List.mem_map] at within ⊢
    grind

end Surestep
