import Proofs.Clients
/-! The stored answer to a question is the newest that was given while the question was open. -/
namespace Surestep
variable {V : Type} {app : App V} {th th' : Thread V}

theorem newestAnswer_snoc (q : Question) (events : List (Event V)) (event) :
    newestAnswer q (events ++ [event]) =
      if events.any (closes q) ∨ closes q event then newestAnswer q events
      else (answerTo q event).or (newestAnswer q events) := by
  induction events with
  | nil => cases h : answerTo q event <;> cases c : closes q event <;> simp [newestAnswer, h, c]
  | cons first rest ih =>
    cases c : closes q first <;> cases h : answerTo q first <;>
      simp [newestAnswer, c, h, List.getLast?_cons] at ih ⊢ <;> grind

structure AnswersOk (th : Thread V) (events : List (Event V)) (q : Question) : Prop where
  closed : events.any (closes q) ↔ (th.results q.path).isSome ∨ th.asked q.path > q.number + 1
  newest : ∀ v, th.answers q = some v → newestAnswer q events = some v ∧ th.asked q.path > q.number
  heard : ∀ r v, th.results q.path = some r → r.heard[q.number]? = some v → th.answers q = some v

theorem AnswersOk.effect {events q} {event : Event V} (ok : AnswersOk th events q)
    (h : Effect app th event.action th') : AnswersOk th' (events ++ [event]) q := by
  have ⟨closed, newest, heard⟩ := ok
  have snoc := newestAnswer_snoc q events event
  have any : (events ++ [event]).any (closes q) = (events.any (closes q) || closes q event) :=
    by simp
  generalize events.any (closes q) = was at *
  have unchanged (quiet : closes q event = false ∧ answerTo q event = none)
      (same : th'.results = th.results ∧ th'.asked = th.asked ∧ th'.answers = th.answers) :
      AnswersOk th' (events ++ [event]) q := by constructor <;> grind
  obtain ⟨id, action⟩ := event
  obtain ⟨writes, rfl⟩ | ⟨entry, writes, valid, added⟩ := h
  · cases action <;> simp [Action.Writes] at writes <;> exact unchanged ⟨rfl, rfl⟩ (by simp)
  cases action <;> simp only [Action.Writes, Option.some.injEq, reduceCtorEq] at writes
  case save path =>
    obtain ⟨r, rfl⟩ := writes
    cases added
    have : Heard th path r.heard := by cases path; exact valid.elim; exact valid.2.1
    have := this q.number
    cases q
    constructor <;> (try rw [any]) <;> grind [closes, answerTo]
  case ask =>
    subst writes; cases added
    constructor <;> (try rw [any]) <;> grind [closes, answerTo]
  case answer to value =>
    subst writes
    have := Option.isSome_iff_ne_none (o := th.results q.path)
    simp only [Thread.add] at added
    split at added <;> rename_i isOpen <;> cases added <;> simp [Thread.isOpen] at isOpen <;>
      simp [closes, answerTo] at snoc <;> constructor <;> (try rw [any]) <;> grind [closes]
  all_goals
    subst writes
    simp only [Thread.add, Option.ite_none_right_eq_some, Option.map_eq_some_iff] at added
    exact unchanged ⟨rfl, rfl⟩ (by grind [Thread.move])

theorem newestAnswerCounts : Promise.NewestAnswerCounts := by
  intro V app events w path heard number answer h has nth
  have ok : AnswersOk w.store events ⟨path, number⟩ := by
    clear has
    induction events using snoc_induction generalizing w with
    | nil => cases h; constructor <;> simp [World.new]
    | snoc _ _ ih => obtain ⟨w, h, effect⟩ := last_effect h; exact (ih w h).effect effect
  refine (ok.newest answer ?_).1
  obtain ⟨r, saved, rfl⟩ | ⟨id, read, current, job⟩ := has
  · exact ok.heard r _ saved nth
  · have fits := (((worldOk h).clients id).jobs (of_decide_eq_true current) _ _ job).2
    cases path with
    | nil => exact fits.elim
    | cons => exact fits.2.1 _ _ nth

end Surestep
