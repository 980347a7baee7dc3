import Proofs.Answers
import Proofs.Merging
import Proofs.Paths
import Proofs.Reducers
import Proofs.Sequential
/-!
Each theorem is applied here to a case that meets its premises, so no promise is empty. Lean's
kernel runs the model to check the premises. Most cases use one story on this graph, whose only key
adds numbers:

    START -> 1, which asks a question
          -> 2, a subgraph:  START -> 1, a subgraph:  START -> 1
-/
namespace Surestep.Example

deriving instance DecidableEq for Write, Send, Reply, Outcome, Move

def schema : Schema Nat := ⟨[0], fun _ => some (· + ·), fun _ => some 0⟩

def app : App Nat where
  toSchema := schema
  graphs
    | [] => { edges := [(START, 1), (START, 2)], subgraphs := [2] }
    | [2] => { edges := [(START, 1)], subgraphs := [1] }
    | _ => { edges := [(START, 1)] }

def entry : Task := ⟨1, START, none⟩
def one : Task := ⟨2, 1, none⟩
def two : Task := ⟨2, 2, none⟩
def question : Question := ⟨[one], 0⟩
def writes (n : Nat) : Reply Nat := { writes := [⟨0, n⟩] }

def endWith (task : Task) (ns : Path) (reply : Reply Nat := {}) : List (Action Nat) :=
  [.finish task ns reply, .save (task :: ns), .report task ns]

def takeInput (ns : Path) : List (Action Nat) :=
  [.start entry ns] ++ endWith entry ns ++ [.commit ns]

def subgraphs : List (Action Nat) :=
  [.start two [], .enter two []] ++ takeInput [two]
    ++ [.start one [two], .enter one [two]] ++ takeInput [one, two]
    ++ [.start one [one, two]] ++ endWith one [one, two] (writes 20) ++ [.commit [one, two]]
    ++ endWith one [two] ++ [.commit [two]] ++ endWith two []

def asks : List (Action Nat) :=
  [.load, .input [⟨0, 1⟩]] ++ takeInput [] ++ [.start one [], .ask question]

def answers (n : Nat) : List (Action Nat) :=
  [.load, .answer question n, .start one [], .hear [one]]

/-- Client 0 gives the answer 7, and node 1 replies 700. Before that is saved, client 1 takes the
thread over with the answer 3, and node 1 replies 300. The answer 9 comes too late. -/
def firstHalf : List (Event Nat) :=
  (asks ++ subgraphs ++ answers 7 ++ [Action.finish one [] (writes 700)]).map (⟨0, ·⟩)

def secondHalf : List (Event Nat) :=
  (answers 3 ++ endWith one [] (writes 300)
    ++ [Action.crash, .load, .answer question 9, .commit []]).map (⟨1, ·⟩)

def story := firstHalf ++ secondHalf

/-- The same results come in another order, with no faults. -/
def calmStory : List (Event Nat) :=
  (asks ++ answers 3 ++ endWith one [] (writes 300) ++ subgraphs ++ [Action.commit []]).map (⟨0, ·⟩)

def world := (run app story).get (by decide +kernel)
def calmWorld := (run app calmStory).get (by decide +kernel)

theorem ran : run app story = some world := (Option.some_get _).symm
theorem ranCalmly : run app calmStory = some calmWorld := (Option.some_get _).symm

def code : Code Nat := fun path _ =>
  if path = [one] then writes 300 else if path = [one, one, two] then writes 20 else {}

def steps : List (List (Outcome Nat)) :=
  [[{ writes 1 with task := entry }],
   [{ writes 300 with task := one }, { writes 20 with task := two }]]

theorem history : ∀ w ∈ [world, calmWorld],
    w.store.history [] = .input [⟨0, 1⟩] [] :: steps.map Move.step ∧
    plan (w.store.state []) = [] := by
  decide +kernel

def savedPath (event : Event Nat) : Option Path :=
  if let .save path := event.action then path else none

/-- Only finitely many results are saved, so the kernel can compare each with the code. -/
theorem follows {events w} (h : run app events = some w)
    (each : ∀ path ∈ events.filterMap savedPath,
      (w.store.results path).all fun result => result.reply = code path result.view) :
    w.store.Follows code := by
  intro path result saved
  suffices path ∈ events.filterMap savedPath by simpa [saved] using each path this
  clear each
  induction events using snoc_induction generalizing w with
  | nil => cases h; cases saved
  | snoc _ event ih =>
    obtain ⟨before, h, effect⟩ := last_effect h
    obtain old | new := effect.saves saved
    · simp [ih h old]
    · simp [savedPath, new]

theorem wellBehaved : ∀ w ∈ [world, calmWorld],
    w.store.Follows code ∧ w.store.HasNoLateCommand ∧ plan (w.store.state []) = [] := by
  refine fun w has => ⟨?_, by simp [Thread.HasNoLateCommand, history w has], (history w has).2⟩
  obtain rfl | rfl : w = world ∨ w = calmWorld := by simpa using has
  · exact follows ran (by decide +kernel)
  · exact follows ranCalmly (by decide +kernel)

def deepest : Outcome Nat := { writes 20 with task := one }

theorem sequential : Sequential app code [] (world.store.history []) (world.store.state []) :=
  have ⟨follows, calm, _⟩ := wellBehaved world (by simp)
  (threadIsSequential _ _ _ _ ran calm).2 _ _ follows

theorem shown : world.store.outcome [one, two] deepest.task = some deepest :=
  (shownIsSaved _ _ _ _ _ deepest ran (by decide +kernel)).1

theorem unique : world.store.state [] = calmWorld.store.state [] :=
  (resultIsUnique _ _ _ _ _ _ _ [_] steps steps ran ranCalmly wellBehaved
    (history _ (by simp)).1 (history _ (by simp)).1).2

theorem merged : deepest ∈ world.store.merged [one, two] :=
  (tasksAreMergedOnce _ _ _ _ _ ran).2.2 one _ (by decide +kernel) (by decide) (by decide +kernel)

theorem total : (world.store.state []).values 0 = some (1 + 300 + 20) :=
  (writesAreMergedOnce _ _ _ _ [] 2 0 (· + ·) ran rfl).1.trans (by decide +kernel)

theorem notAgain : world.next app ⟨1, .start deepest.task [one, two]⟩ = none :=
  (shownNeverRunsAgain _ _ _ _ _ deepest 1 ran (by decide +kernel) (by decide +kernel)).2

theorem newest : newestAnswer question story = some 3 :=
  newestAnswerCounts _ _ _ _ [one] [3] 0 3 ran
    (.inl (Option.map_eq_some_iff.1 (by decide +kernel))) rfl

theorem kept : ∃ moves, world.store.history [] =
    ((run app firstHalf).get (by decide +kernel)).store.history [] ++ moves :=
  (noUpdateIsLost _ app firstHalf secondHalf _ _ (Option.some_get _).symm ran).1 []

/-- Client 0 still has its result of 700, and the fence refuses it. -/
theorem fenced :
    ((world.clients 0).jobs [one]).isSome ∧ (world.next app ⟨0, .save [one]⟩).isNone := by
  decide +kernel

def plain : Schema Nat := ⟨[0], fun _ => none, fun _ => none⟩
def steered := (steer plain {} { values := fun _ => some 1 } (writes 2)).get (by decide +kernel)
def echo : Outcome Nat := { writes 1 with task := two, echoes := [0] }

/-- A Command changes a plain key to 2, and then a subgraph hands back its old value of 1. -/
theorem updated : ((commit plain {} steered [echo]).get (by decide +kernel)).values 0 = some 2 :=
  (echoesUndoNoCommand _ plain _ _ steered _ _ [echo] 0 (Option.some_get _).symm
    (Option.some_get _).symm (by decide) (by decide)).trans (by decide +kernel)

theorem grouped (values) : merge schema values [⟨0, 2⟩, ⟨0, 3⟩] = merge schema values [⟨0, 5⟩] :=
  groupingChangesNothing _ schema values 0 (· + ·) [] [2, 3] 5 [] rfl Nat.add_assoc rfl

def fork : Graph := { edges := [(START, 1), (START, 2)] }
def swap (node : Node) : Node := if node = 1 then 2 else if node = 2 then 1 else node

theorem renamed :
    (stateAfter schema (fork.rename swap) (fun node _ => writes (swap node)) [] 2).map (·.values) =
    (stateAfter schema fork (fun node _ => writes node) [] 2).map (·.values) :=
  renamingChangesNothing _ _ _ swap _ _ _ _
    (by rintro _ _ ⟨⟩; exact ⟨Nat.add_right_comm, nofun⟩) rfl (by grind [swap])
    fun node _ => by rw [show swap (swap node) = node by grind [swap]]; rfl

/-- The premise about keys with no empty value is needed. A reducer that keeps the first value has
both of the other laws, and yet the names of the nodes then decide the result. -/
theorem lawsAreNotEnough :
    let first : Nat → Nat → Nat := fun old _ => old
    let result g code :=
      (stateAfter ⟨[0], fun _ => first, fun _ => none⟩ g code [] 2).map (·.values 0)
    Associative first ∧ Commutative first ∧
    result (fork.rename swap) (fun node _ => writes (swap node)) ≠
    result fork fun node _ => writes node :=
  ⟨fun _ _ _ => rfl, fun _ _ _ => rfl, by decide +kernel⟩

theorem explored :
    ∃ f, Explored (app.graph []) (·.StaysWithin fun _ => []) [[], [START], [1, 2]] f := by
  have search := pathsIncludeEveryRun _ _ _ _ [] (·.StaysWithin fun _ => []) ran
  rw [(history world (by simp)).1] at search
  refine (search (by simp) fun step has => subsetsOfTargetsCover _ _ _ _ ?_).imp fun _ => And.left
  exact (by decide : ∀ step ∈ steps, ∀ o ∈ step, ∀ n ∈ o.goto ++ o.sends.map (·.node), n ∈ [])
    step (by simpa using has)

end Surestep.Example
