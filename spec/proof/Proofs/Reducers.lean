import Proofs.Step
/-! Renaming only reorders each step's tasks, and a commutative reducer ignores their order. -/
namespace Surestep
open List
variable {V : Type}

theorem reduce_some (reducer : V → V → V) (value writes) :
    reduce reducer (some value) writes = some (writes.foldl reducer value) := by
  induction writes generalizing value with
  | nil => rfl
  | cons _ _ ih => exact ih _

theorem groupingChangesNothing : Promise.GroupingChangesNothing := by
  intro V schema values key reducer before group total after reduced associative sum
  have grouped current : reduce reducer current group = reduce reducer current [total] := by
    obtain _ | ⟨first, rest⟩ := group
    · cases sum
    cases (reduce_some reducer first rest).symm.trans sum
    have : Std.Associative reducer := ⟨associative⟩
    cases current with
    | none => exact sum
    | some value => simp [reduce_some, foldl_assoc]
  have only other (writes : List V) :
      writesTo other (writes.map (Write.mk key)) = if key = other then writes else [] := by
    split <;> simp [writesTo, filter_map, Function.comp_def, *]
  funext other
  simp only [merge, writesTo_append, reduce_append, only, ← map_singleton (f := Write.mk key)]
  split <;> simp_all

def Lawful (schema : Schema V) (values : Values V) : Prop :=
  ∀ key reducer, schema.reducer key = some reducer →
    Commutative reducer ∧ (values key = none → ∀ a b, reducer a b = reducer b a)

theorem Lawful.merge {schema} {values : Values V} (h : Lawful schema values) (writes) :
    Lawful schema (merge schema values writes) := by
  intro key reducer reduced
  refine ⟨(h key reducer reduced).1, fun missing => (h key reducer reduced).2 ?_⟩
  cases has : values key <;> simp_all [Surestep.merge, reduce_some]

theorem writesTo_perm {a b : List (Write V)} (h : a ~ b) (key) : writesTo key a ~ writesTo key b :=
  (h.filter _).map _

theorem conflict_perm {schema} {a b : List (Write V)} (h : a ~ b) :
    conflict schema a = conflict schema b := by
  simp only [conflict, (writesTo_perm h _).length_eq, h.any_eq]

theorem merge_perm {schema values} {a b : List (Write V)} (lawful : Lawful schema values)
    (h : a ~ b)
    (fine : ¬ conflict schema b) : merge schema values a = merge schema values b := by
  funext key
  have perm := writesTo_perm h key
  cases reduced : schema.reducer key with
  | none =>
    suffices writesTo key a = writesTo key b by simp only [merge, this]
    match same : writesTo key b with
    | [] | [_] => simpa [same] using perm
    | v :: _ :: _ =>
      obtain ⟨w, has, -⟩ := mem_map.1 (show v ∈ writesTo key b by simp [same])
      simp only [mem_filter, decide_eq_true_eq] at has
      exact absurd (any_eq_true.2 ⟨w, has.1, by simp [has.2, Schema.isPlain, reduced, same]⟩) fine
  | some reducer =>
    have ⟨commutative, swaps⟩ := lawful key reducer reduced
    simp only [merge, reduced, Option.getD_some]
    cases has : values key with
    | some value => simp only [reduce_some, perm.foldl_eq' fun _ _ _ _ _ => commutative ..]
    | none =>
      refine perm.foldl_eq' (fun x _ y _ z => ?_) _
      cases z <;> simp [swaps has x y, commutative _ x y]

def Send.rename (name : Node → Node) (send : Send V) : Send V := ⟨name send.node, send.input⟩

structure Renamed (name : Node → Node) (f f' : Frontier V) : Prop where
  nodes : f'.nodes ~ f.nodes.map name
  sends : f'.sends ~ f.sends.map (Send.rename name)
  arrived : f'.arrived = f.arrived.map (Prod.map (Join.rename name) name)
  deferred : f'.deferred ~ f.deferred.map name

section
variable {name : Node → Node} (distinct : ∀ a b, name a = name b ↔ a = b)
include distinct

theorem mem_renamed {n} {nodes : List Node} : name n ∈ nodes.map name ↔ n ∈ nodes := by
  simp [distinct]

theorem mem_renamed_arrived {join n} {arrived : List (Join × Node)} :
    (join.rename name, name n) ∈ arrived.map (Prod.map (Join.rename name) name) ↔
    (join, n) ∈ arrived := by
  have (a b : Join) : a.rename name = b.rename name ↔ a = b := by
    cases a; cases b
    simp [Join.rename, distinct, map_inj_right fun a b => (distinct a b).1]
  simp [this, distinct]

theorem complete_renamed (arrived join) :
    complete (arrived.map (Prod.map (Join.rename name) name)) (join.rename name) =
    complete arrived join := by
  simp only [complete, show (join.rename name).sources = join.sources.map name from rfl, all_map,
    Function.comp_def, mem_renamed_arrived distinct]

theorem sorted_renamed {a a' : List Node} (h : a' ~ a.map name) : sorted a' ~ (sorted a).map name :=
  (perm_ext_iff_of_nodup (nodup_sorted _) (pairwise_map.2 ((nodup_sorted a).imp (by grind)))).2
    (by simp [h.mem_iff])

theorem Renamed.defer {f f' : Frontier V} (h : Renamed name f f') (g) :
    Renamed name (defer g f) (defer (g.rename name) f') := by
  have others : sorted (f'.nodes.filter (· ∉ (g.rename name).deferred)) ~
      (sorted (f.nodes.filter (· ∉ g.deferred))).map name :=
    sorted_renamed distinct <| (h.nodes.filter _).trans <| by
      simp only [filter_map, Function.comp_def, Graph.rename, mem_renamed distinct, Perm.refl]
  have waiting : sorted (f'.deferred ++ f'.nodes.filter (· ∈ (g.rename name).deferred)) ~
      (sorted (f.deferred ++ f.nodes.filter (· ∈ g.deferred))).map name :=
    sorted_renamed distinct <| (h.deferred.append (h.nodes.filter _)).trans <| by
      simp only [filter_map, Function.comp_def, Graph.rename, mem_renamed distinct, map_append,
        Perm.refl]
  simp only [Surestep.defer, others.isEmpty_eq, h.sends.isEmpty_eq, isEmpty_map]
  split
  · refine ⟨waiting, h.sends, ?_, .nil⟩
    simp only [h.arrived, filter_map, Function.comp_def, Prod.map_fst, complete_renamed distinct]
  · exact ⟨others, h.sends, h.arrived, waiting⟩

theorem Renamed.advance {f f' : Frontier V} (h : Renamed name f f') (g)
    {step step' : List (Outcome V)}
    (ran : step'.map (·.task.node) ~ (step.map (·.task.node)).map name)
    (goto : step'.flatMap (·.goto) ~ (step.flatMap (·.goto)).map name)
    (sends : step'.flatMap (·.sends) ~ (step.flatMap (·.sends)).map (Send.rename name)) :
    Renamed name (advance g f step) (advance (g.rename name) f' step') := by
  simp only [Surestep.advance]
  generalize step'.map (·.task.node) = ran', step.map (·.task.node) = ran₀ at ran
  have arrived : arrive (g.rename name) f'.arrived ran' =
      (arrive g f.arrived ran₀).map (Prod.map (Join.rename name) name) := by
    simp only [arrive, Graph.rename, flatMap_map, filter_flatMap, map_flatMap, filter_map, map_map,
      show ∀ join : Join, (join.rename name).sources = join.sources.map name from fun _ => rfl,
      Function.comp_def, h.arrived, ran.mem_iff, mem_renamed distinct, mem_renamed_arrived distinct,
      Prod.map]
  rw [arrived]
  have target (join : Join) : (join.rename name).target = name join.target := rfl
  apply Renamed.defer distinct
  refine ⟨?_, sends, ?_, h.deferred⟩
  · refine map_append ▸ Perm.append (.of_eq ?_) goto
    simp only [successors, Graph.rename, filter_map, map_map, map_append, Function.comp_def,
      ran.mem_iff, mem_renamed distinct, complete_renamed distinct, target]
  · simp only [filter_map, Function.comp_def, Prod.map_fst, complete_renamed distinct, target,
      Graph.rename, mem_renamed distinct]
end

/-- Each due node with its Send's input, which is all that its reply depends on. -/
def calls (f : Frontier V) : List (Node × Option (List (Write V))) :=
  f.nodes.map (·, none) ++ f.sends.map fun send => (send.node, some send.input)

theorem plan_calls (s : State V) :
    (plan s).map (fun task => (task.node, sentTo s task)) = calls s.frontier := by
  conv => rhs; rw [calls, ← zipIdx_map_fst 0 s.frontier.sends, map_map]
  simp only [plan, map_append, map_map]
  congr 1
  exact map_congr_left fun pair has => by simp [sentTo, mem_zipIdx_iff_getElem?.1 has]

def outcomesOf (code : Node → View V → Reply V) (s : State V) : List (Outcome V) :=
  (plan s).map fun task => outcomeOf task (viewOf s task) (code task.node (viewOf s task))

theorem competing_outcomesOf (schema code) (s : State V) :
    competing schema s.steered (outcomesOf code s) = (outcomesOf code s).flatMap (·.writes) := by
  have quiet task reply : (outcomeOf task (viewOf s task) reply).echoes = [] := by
    grind [outcomeOf, viewOf]
  simp [competing, outcomesOf, flatMap_map, isEcho, quiet, filter_eq_self.2]

theorem outcomes_renamed {name code code'} {s s' : State V}
    (h : Renamed name s.frontier s'.frontier)
    (values : s'.values = s.values) (input : s'.input = s.input)
    (start : ∀ n, name n = START ↔ n = START)
    (same : ∀ node view, code' (name node) view = (code node view).rename name)
    {A : Type} (part : Node → Reply V → List A) :
    (outcomesOf code' s').flatMap (fun o => part o.task.node o.toReply) ~
    (outcomesOf code s).flatMap fun o => part (name o.task.node) (o.toReply.rename name) := by
  have by_calls code (s : State V) (part : Node → Reply V → List A) :
      (outcomesOf code s).flatMap (fun o => part o.task.node o.toReply) =
      (calls s.frontier).flatMap fun (node, sent) =>
        let view : View V :=
          ⟨s.values, sent, if node = START then some { writes := s.input } else none⟩
        part node (outcomeOf ⟨0, node, none⟩ view (code node view)).toReply := by
    simp only [← plan_calls, outcomesOf, flatMap_map]; rfl
  have perm : calls s'.frontier ~ (calls s.frontier).map (Prod.map name id) :=
    ((h.nodes.map _).append (h.sends.map _)).trans (by simp [calls, Function.comp_def, Send.rename])
  rw [by_calls, by_calls code s fun node reply => part (name node) (reply.rename name)]
  refine (perm.flatMap_right _).trans (.of_eq ?_)
  simp only [flatMap_map, Prod.map, values, input, start, same]; rfl

theorem renamingChangesNothing : Promise.RenamingChangesNothing := by
  intro V schema g name code code' input steps lawful start distinct same
  replace distinct a b : name a = name b ↔ a = b := ⟨distinct a b, congrArg _⟩
  suffices h : Option.Rel (fun s' s => s'.values = s.values ∧ s'.input = s.input ∧
      Lawful schema s.values ∧ Renamed name s.frontier s'.frontier)
      (stateAfter schema (g.rename name) code' input steps)
          (stateAfter schema g code input steps) by
    generalize stateAfter schema (g.rename name) .. = a, stateAfter schema g .. = b at h
    cases h <;> simp [*]
  induction steps with
  | zero => exact .some ⟨rfl, rfl, Lawful.merge lawful _, .of_eq (congrArg (· :: []) start.symm),
    .nil, rfl, .nil⟩
  | succ steps ih =>
    simp only [stateAfter]
    generalize stateAfter schema (g.rename name) .. = a, stateAfter schema g .. = b at ih
    obtain @⟨s', s, values, input, lawful, renamed⟩ | _ := ih
    case none => exact .none
    have parts := @outcomes_renamed _ _ _ _ _ _ renamed values input (by grind) same
    have writes : (outcomesOf code' s').flatMap (·.writes) ~
        (outcomesOf code s).flatMap (·.writes) :=
      parts fun _ reply => reply.writes
    show Option.Rel _ (commit _ _ s' (outcomesOf code' s')) (commit _ _ s (outcomesOf code s))
    simp only [commit, competing_outcomesOf, conflict_perm writes, values]
    split
    · exact .none
    refine .some ⟨merge_perm lawful writes ‹_›, rfl, lawful.merge _,
      renamed.advance distinct g ?_ ?_ ?_⟩
    · simpa only [← map_eq_flatMap, map_map, Function.comp_def] using parts fun node _ => [node]
    · exact map_flatMap ▸ parts fun _ reply => reply.goto
    · exact map_flatMap ▸ parts fun _ reply => reply.sends

end Surestep
