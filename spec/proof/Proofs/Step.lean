import Promises
/-! Facts about lists, `plan` and `commit` that the other proofs share. -/
namespace Surestep
variable {V : Type}

theorem snoc_induction {A : Type} {P : List A → Prop} (nil : P [])
    (snoc : ∀ xs x, P xs → P (xs ++ [x])) (xs : List A) : P xs := by
  rw [← xs.reverse_reverse]
  induction xs.reverse with
  | nil => exact nil
  | cons x xs ih => simpa using snoc _ x ih

@[simp, grind =] theorem put_apply {K A : Type} [DecidableEq K] (table : K → A) (key value other) :
    put table key value other = if other = key then value else table other := rfl

@[simp, grind =] theorem mem_sorted {n : Node} {nodes} : n ∈ sorted nodes ↔ n ∈ nodes := by
  have : n ∈ nodes → n < nodes.sum + 1 := by induction nodes <;> grind
  simpa [sorted] using this

theorem sorted_increasing (nodes) : (sorted nodes).Pairwise (· < ·) :=
  List.pairwise_lt_range.filter _

theorem nodup_sorted (nodes) : (sorted nodes).Nodup := (sorted_increasing nodes).imp Nat.ne_of_lt

theorem sorted_eq_iff {a b : List Node} : sorted a = sorted b ↔ ∀ n, n ∈ a ↔ n ∈ b := by
  refine ⟨fun h n => by rw [← mem_sorted, h, mem_sorted], fun h => ?_⟩
  refine List.Perm.eq_of_pairwise (by grind) (sorted_increasing a) (sorted_increasing b) ?_
  exact (List.perm_ext_iff_of_nodup (nodup_sorted a) (nodup_sorted b)).2 (by simpa using h)

@[simp] theorem sorted_eq_nil {nodes} : sorted nodes = [] ↔ nodes = [] := by
  simp [List.eq_nil_iff_forall_not_mem]

theorem nodup_defer (g) (f : Frontier V) : (defer g f).nodes.Nodup := by
  grind [defer, nodup_sorted]

theorem step_of_mem_plan {s : State V} {task} (h : task ∈ plan s) : task.step = s.step := by
  simp only [plan, List.mem_append, List.mem_map] at h
  grind

theorem plan_nodes (s : State V) : (plan s).map (·.node) = s.frontier.due := by
  conv => rhs; rw [Frontier.due, ← List.zipIdx_map_fst 0 s.frontier.sends, List.map_map]
  simp [plan, Function.comp_def]

theorem nodup_plan {s : State V} (h : s.frontier.nodes.Nodup) : (plan s).Nodup := by
  have indexes : (s.frontier.sends.zipIdx.map (·.2)).Nodup := by simp [List.nodup_range']
  simp only [plan, List.Nodup, List.pairwise_append, List.pairwise_map] at *
  exact ⟨h.imp (by grind), indexes.imp (by grind), by grind⟩

@[simp] theorem blank_step (app : App V) (ns) : (app.blank ns).step = 0 := by
  unfold App.blank; split <;> rfl
@[simp] theorem blank_wrote (app : App V) (ns) : (app.blank ns).wrote = [] := by
  unfold App.blank; split <;> rfl
@[simp] theorem blank_frontier (app : App V) (ns) : (app.blank ns).frontier = {} := by
  unfold App.blank; split <;> rfl
@[simp] theorem plan_blank (app : App V) (ns) : plan (app.blank ns) = [] := by simp [plan]

theorem commit_eq {schema g} {s next : State V} {outcomes}
    (h : commit schema g s outcomes = some next) :
    next.values = merge schema s.values (competing schema s.steered outcomes) ∧
    next.step = s.step + 1 ∧
    next.frontier = advance g s.frontier outcomes ∧ next.wrote = s.wrote ++
      (withoutInput outcomes).flatMap fun o => o.writes.filter (!isEcho schema o ·) := by
  simp only [commit, Option.ite_none_left_eq_some, Option.some.injEq] at h
  simp [← h.2]

theorem steer_eq {schema g} {s next : State V} {command}
    (h : steer schema g s command = some next) :
    next = { s with values := merge schema s.values command.writes
                    frontier := redirect g s.frontier command
                    steered := s.steered ++ command.writes.map (·.key) } := by
  grind [steer]

/-- A Command takes no task out of the step that is due. -/
theorem plan_steer {schema g} {s next : State V} {command task}
    (h : steer schema g s command = some next) (due : task ∈ plan s) : task ∈ plan next := by
  have sends : (redirect g s.frontier command).sends = s.frontier.sends ++ command.sends := by
    grind [redirect, defer]
  have nodes : ∀ n ∈ s.frontier.nodes, n ∈ (redirect g s.frontier command).nodes := by
    grind [redirect]
  simp only [steer_eq h, plan, sends, List.zipIdx_append, List.map_append, List.mem_append] at *
  grind

@[simp] theorem writesTo_append (key) (a b : List (Write V)) :
    writesTo key (a ++ b) = writesTo key a ++ writesTo key b := by simp [writesTo]

theorem writesTo_flatMap {A : Type} (key) (xs : List A) (f : A → List (Write V)) :
    writesTo key (xs.flatMap f) = xs.flatMap fun x => writesTo key (f x) := by
  simp [writesTo, List.filter_flatMap, List.map_flatMap]

theorem reduce_append (reducer : V → V → V) (current a b) :
    reduce reducer current (a ++ b) = reduce reducer (reduce reducer current a) b :=
      by simp [reduce]

end Surestep
