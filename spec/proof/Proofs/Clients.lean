import Proofs.Thread
/-! The fence makes each client's write a `Change` of the thread as it is stored. -/
namespace Surestep
variable {V : Type} {app : App V} {th th' : Thread V} {w w' : World V}

def Heard (th : Thread V) (path : Path) (heard : List V) : Prop :=
  ∀ number answer, heard[number]? = some answer → th.answers ⟨path, number⟩ = some answer

/-- A job's task is still due, and what the job has read and heard is what the thread holds. -/
def Fits (app : App V) (th : Thread V) : Path → Job V → Prop
  | [], _ => False
  | t :: ns, .running read heard =>
    th.isDue (t :: ns) ∧ Heard th (t :: ns) heard ∧ read = th.state ns
  | t :: ns, .finished r =>
    th.isDue (t :: ns) ∧ Heard th (t :: ns) r.heard ∧ th.view app (th.state ns) t ns = some r.view

def Entry.Valid (app : App V) (th : Thread V) : Entry V → Prop
  | .result path r => Fits app th path (.finished r)
  | _ => True

theorem change_of_add {entry} (valid : Entry.Valid app th entry) (h : th.add app entry = some th') :
    Change app th th' := by
  cases entry <;> simp only [Thread.add, Option.ite_none_right_eq_some, Option.map_eq_some_iff,
    Option.some.injEq] at h
  case input => exact h ▸ .move (.input _)
  case command => obtain ⟨_, h, rfl⟩ := h; exact .move (.command h)
  case answer => split at h <;> cases h <;> exact .questions ..
  case question => exact h ▸ .questions ..
  case subgraph => obtain ⟨⟨a, b, c⟩, rfl⟩ := h; exact .move (.enter a b c)
  case checkpoint => obtain ⟨⟨a, b, c⟩, _, h, rfl⟩ := h; exact .move (.step a b c h)
  case result path r =>
    cases path with
    | nil => exact valid.elim
    | cons => exact h ▸ .result valid.1 valid.2.2

/-- Whether an entry may be written while the client has a job at `path`. -/
def Entry.Spares (path : Path) : Entry V → Prop
  | .input _ | .command _ | .answer .. => False
  | .result other _ => other ≠ path
  | _ => True

theorem Fits.move {path job ns m next} (sound : Sound app th) (fits : Fits app th path job)
    (idle : ∀ t, ¬ th.isDue (t :: ns))
    (unended : plan (th.state ns) ≠ [] ∨
      ∃ t up, ns = t :: up ∧ app.isSubgraph up t ∧ (th.state ns).step = 0) :
    Fits app (th.move ns m next) path job := by
  have due : ∀ path, th.isDue path → (th.move ns m next).isDue path := by
    intro path; induction path <;> grind [Thread.isDue]
  match path, job with
  | t :: up, .running .. => exact ⟨due _ fits.1, fits.2.1, by grind [Fits]⟩
  | t :: up, .finished r =>
    have := sound.view fits.2.2
    have : up ≠ ns ∧ t :: up ≠ ns := by grind [Fits]
    exact ⟨due _ fits.1, fits.2.1, by simpa [Thread.view, this] using fits.2.2⟩

theorem Fits.add {path job entry} (sound : Sound app th) (fits : Fits app th path job)
    (valid : Entry.Valid app th entry) (spares : entry.Spares path)
    (h : th.add app entry = some th') : Fits app th' path job := by
  have others (asked results) (due : ∀ path', path' = path →
      th.isDue path' → Thread.isDue { th with asked, results } path') :
      Fits app { th with asked, results } path job := by
    match path, job with
    | _ :: _, .running .. | _ :: _, .finished _ => exact ⟨due _ rfl fits.1, fits.2⟩
  cases entry <;> simp only [Thread.add, Option.ite_none_right_eq_some, Option.map_eq_some_iff,
    Option.some.injEq, Entry.Spares] at h spares
  case question =>
    refine h ▸ others _ _ fun path same => ?_
    clear same; induction path <;> grind [Thread.isDue]
  case subgraph t ns =>
    obtain ⟨_, rfl⟩ := h
    exact fits.move sound (by grind [sound.blank t ns, plan_blank]) (by grind)
  case checkpoint =>
    obtain ⟨_, _, _, rfl⟩ := h
    exact fits.move sound (by grind) (by grind)
  case result saved r =>
    have ended : plan (th.state saved) = [] := by
      cases saved with
      | nil => exact valid.elim
      | cons => exact (sound.view valid.2.2).1
    refine h ▸ others _ _ fun path' same => ?_
    replace spares : saved ≠ path' := same ▸ spares
    clear same; induction path' <;> grind [Thread.isDue]

structure ClientOk (app : App V) (store : Thread V) (revision : Nat) (me : Client V) : Prop where
  behind : ∀ n, me.revision = some n → n ≤ revision
  saved : ∀ ns t o, me.copy.outcome ns t = some o → store.outcome ns t = some o
  copy : me.revision = some revision → me.copy = store
  jobs : me.revision = some revision → ∀ path job, me.jobs path = some job →
    me.working ∧ Fits app store path job

structure WorldOk (app : App V) (w : World V) : Prop where
  stored : Stored app w.store
  clients : ∀ id, ClientOk app w.store w.revision (w.clients id)
  shown : ∀ ns o, (ns, o) ∈ w.shown → w.store.outcome ns o.task = some o

theorem ClientOk.withJob {store revision me} (ok : ClientOk app store revision me) (path job)
    (fits : me.revision = some revision → ∀ j, job = some j → me.working ∧ Fits app store path j) :
    ClientOk app store revision (me.withJob path job) :=
  ⟨ok.behind, ok.saved, ok.copy, fun current other j has => by
    simp only [Client.withJob, put_apply] at has
    split at has
    · exact ‹other = path› ▸ fits current j has
    · exact ok.jobs current other j has⟩

theorem WorldOk.withClient (ok : WorldOk app w) {me} (id)
    (mine : ClientOk app w.store w.revision me) :
    WorldOk app (w.withClient id me) :=
  ⟨ok.stored, fun other => by
    have := ok.clients other
    simp only [World.withClient]
    grind, ok.shown⟩

/-- The entry that each action writes. -/
def Action.Writes : Action V → Option (Entry V) → Prop
  | .input writes, e => e = some (.input writes)
  | .command given, e => e = some (.command given)
  | .answer question value, e => e = some (.answer question value)
  | .enter t ns, e => e = some (.subgraph t ns)
  | .ask question, e => e = some (.question question)
  | .save path, e => ∃ r, e = some (.result path r)
  | .commit ns, e => e = some (.checkpoint ns)
  | _, e => e = none

/-- What an action does to the stored thread. -/
def Effect (app : App V) (th : Thread V) (action : Action V) (th' : Thread V) : Prop :=
  action.Writes none ∧ th' = th ∨
  ∃ entry, action.Writes (some entry) ∧ entry.Valid app th ∧ th.add app entry = some th'

theorem Effect.change {action} (h : Effect app th action th') : Change app th th' := by
  obtain ⟨_, rfl⟩ | ⟨_, _, valid, h⟩ := h
  · exact .questions ..
  · exact change_of_add valid h

theorem WorldOk.write (ok : WorldOk app w) {id me entry} {action : Action V}
    (h : w.write app id me entry = some w') (mine : ClientOk app w.store w.revision me)
    (writes : action.Writes (some entry))
    (valid : me.revision = some w.revision → entry.Valid app w.store ∧
      ∀ path job, me.jobs path = some job → entry.Spares path) :
    WorldOk app w' ∧ Effect app w.store action w'.store := by
  simp only [World.write, World.isCurrent, Option.ite_none_right_eq_some, Option.map_eq_some_iff,
    decide_eq_true_eq] at h
  obtain ⟨current, th, added, rfl⟩ := h
  rw [mine.copy current] at added
  have ⟨valid, spares⟩ := valid current
  have change := change_of_add valid added
  refine ⟨WorldOk.withClient ⟨ok.stored.change change, fun other => ?_, ?_⟩ _ ?_,
    .inr ⟨_, writes, valid, added⟩⟩
  · have ⟨behind, saved, _, _⟩ := ok.clients other
    exact ⟨by grind, fun _ _ _ h => change.keeps_outcome (saved _ _ _ h), by grind, by grind⟩
  · exact fun _ _ h => change.keeps_outcome (ok.shown _ _ h)
  · refine ⟨by simp, by simp, by simp, fun _ path job has => ?_⟩
    have ⟨working, fits⟩ := mine.jobs current path job has
    exact ⟨working, fits.add ok.stored.sound valid (spares _ _ has) added⟩

theorem WorldOk.next (ok : WorldOk app w) {event} (h : w.next app event = some w') :
    WorldOk app w' ∧ Effect app w.store event.action w'.store := by
  obtain ⟨id, action⟩ := event
  have mine := ok.clients id
  have dropped path := mine.withJob path none (by simp)
  cases action <;> simp only [World.next, Option.ite_none_left_eq_some, Option.some.injEq,
    Option.ite_none_right_eq_some, Option.map_eq_some_iff] at h
  case load => exact h ▸ ⟨ok.withClient _ (by constructor <;> simp), .inl ⟨rfl, rfl⟩⟩
  case crash => exact h ▸ ⟨ok.withClient _ ⟨by simp, mine.saved, by simp, by simp⟩, .inl ⟨rfl, rfl⟩⟩
  case fail => exact h ▸ ⟨ok.withClient _ (dropped _), .inl ⟨rfl, rfl⟩⟩
  case input | command | answer =>
    exact ok.write h.2 mine rfl fun current =>
      ⟨trivial, fun _ _ has => h.1 (mine.jobs current _ _ has).1⟩
  case enter | commit => exact ok.write h mine rfl fun _ => ⟨trivial, fun _ _ _ => trivial⟩
  case report t ns =>
    obtain ⟨o, saved, rfl⟩ := h
    have := mine.saved ns t o saved
    exact ⟨⟨ok.stored, ok.clients, by grind [ok.shown, task_of_outcome this]⟩, .inl ⟨rfl, rfl⟩⟩
  case start =>
    obtain ⟨⟨_, due, _⟩, rfl⟩ := h
    refine ⟨ok.withClient _ (.withJob ?_ _ _ ?_), .inl ⟨rfl, rfl⟩⟩
    · exact ⟨mine.behind, mine.saved, mine.copy, by grind [mine.jobs]⟩
    · rintro current _ ⟨⟩
      simp [Fits, Heard, ← mine.copy current, due]
  case hear path =>
    split at h <;> simp only [Option.map_eq_some_iff, reduceCtorEq] at h
    obtain ⟨_, _, rfl⟩ := h
    refine ⟨ok.withClient _ (mine.withJob _ _ ?_), .inl ⟨rfl, rfl⟩⟩
    rintro current _ ⟨⟩
    have := mine.jobs current _ _ ‹_›
    have := mine.copy current
    cases path <;> simp only [Fits, Heard] at * <;> grind
  case finish =>
    split at h <;> simp only [Option.map_eq_some_iff, reduceCtorEq] at h
    obtain ⟨_, seen, rfl⟩ := h
    refine ⟨ok.withClient _ (mine.withJob _ _ ?_), .inl ⟨rfl, rfl⟩⟩
    rintro current _ ⟨⟩
    obtain ⟨working, due, heard, rfl⟩ := mine.jobs current _ _ ‹_›
    exact ⟨working, due, heard, mine.copy current ▸ seen⟩
  case ask =>
    split at h <;> simp only [Option.ite_none_right_eq_some, reduceCtorEq] at h
    exact ok.write h.2 (dropped _) rfl fun _ => ⟨trivial, fun _ _ _ => trivial⟩
  case save =>
    split at h
    · exact ok.write h (dropped _) ⟨_, rfl⟩ fun current =>
        ⟨(mine.jobs current _ _ ‹_›).2, by simp +contextual [Client.withJob, Entry.Spares, eq_comm]⟩
    · contradiction

theorem run_snoc {events event} (h : run app (events ++ [event]) = some w') :
    ∃ w, run app events = some w ∧ w.next app event = some w' := by
  simpa [run, Option.bind_eq_some_iff] using h

theorem worldOk {events} (h : run app events = some w) : WorldOk app w := by
  induction events using snoc_induction generalizing w with
  | nil => cases h; exact ⟨.new, fun _ => by constructor <;> simp [World.new], nofun⟩
  | snoc _ _ ih => obtain ⟨_, h, next⟩ := run_snoc h; exact ((ih h).next next).1

/-- Each event has its effect on the stored thread, whichever client it comes from. -/
theorem last_effect {events event} (h : run app (events ++ [event]) = some w') :
    ∃ w, run app events = some w ∧ Effect app w.store event.action w'.store := by
  obtain ⟨w, h, next⟩ := run_snoc h
  exact ⟨w, h, ((worldOk h).next next).2⟩

theorem shownNeverRunsAgain : Promise.ShownNeverRunsAgain := by
  intro V app events w ns o id h shown current
  have ok := worldOk h
  replace current : (w.clients id).revision = some w.revision := of_decide_eq_true current
  have done : ¬ w.store.isDue (o.task :: ns) := by grind [ok.shown ns o shown, Thread.outcome]
  refine ⟨Option.eq_none_iff_forall_ne_some.2 fun job has => ?_, ?_⟩
  · have := ((ok.clients id).jobs current _ _ has).2
    cases job <;> exact done this.1
  · simp [World.next, (ok.clients id).copy current, done]

theorem Effect.requests {event : Event V} (h : Effect app th event.action th') :
    (th'.history []).filterMap Move.request =
    (th.history []).filterMap Move.request ++ event.request.toList := by
  obtain ⟨id, action⟩ := event
  obtain ⟨writes, rfl⟩ | ⟨entry, writes, -, added⟩ := h
  · cases action <;> simp_all [Action.Writes, Event.request]
  · cases action <;> simp only [Action.Writes, Option.some.injEq, reduceCtorEq] at writes
    case save => obtain ⟨_, rfl⟩ := writes; cases added; simp [Event.request]
    all_goals
      subst writes
      simp only [Thread.add, Option.ite_none_right_eq_some, Option.map_eq_some_iff] at added
    case answer => split at added <;> cases added <;> simp [Event.request]
    case input | ask => cases added; simp [Event.request, Move.request]
    case command | enter => obtain ⟨_, _, rfl⟩ := added; simp [Event.request, Move.request]
    case commit => obtain ⟨_, _, _, rfl⟩ := added; grind [Event.request, Move.request]

theorem Effect.saves {action path r} (h : Effect app th action th')
    (saved : th'.results path = some r) :
    th.results path = some r ∨ action = .save path := by
  obtain ⟨_, rfl⟩ | ⟨entry, writes, -, added⟩ := h
  · exact .inl saved
  cases action <;> simp only [Action.Writes, Option.some.injEq, reduceCtorEq] at writes
  case save => obtain ⟨_, rfl⟩ := writes; cases added; grind
  all_goals
    subst writes
    simp only [Thread.add, Option.ite_none_right_eq_some, Option.map_eq_some_iff] at added
    exact .inl ((show th'.results = th.results by grind [Thread.move]) ▸ saved)

theorem noUpdateIsLost : Promise.NoUpdateIsLost := by
  intro V app events later before after first h
  rw [← and_assoc]
  constructor
  · induction later using snoc_induction generalizing after with
    | nil => simp_all
    | snoc _ _ ih =>
      obtain ⟨w, h, effect⟩ := last_effect (List.append_assoc .. ▸ h)
      have ⟨history, results⟩ := ih w h
      refine ⟨fun ns => ?_, fun _ _ saved => effect.change.keeps_results (results _ _ saved)⟩
      obtain ⟨a, ha⟩ := history ns
      obtain ⟨b, hb⟩ := effect.change.extends_history ns
      exact ⟨a ++ b, by simp [← hb, ha]⟩
  · generalize events ++ later = all at h
    induction all using snoc_induction generalizing after with
    | nil => cases h; rfl
    | snoc _ event ih =>
      obtain ⟨w, h, effect⟩ := last_effect h
      rw [effect.requests, ih w h]
      cases request : event.request <;> simp [request]

end Surestep
