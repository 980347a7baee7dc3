import Model.Engine
import Model.Paths
import Model.Sequential
/-!
# What is proved

Each definition in the namespace `Promise` is a statement that `Proofs/` proves. The other
definitions here are words for those statements. To read them as Python:

    ∀ x, P → Q → R      for every x: if P and Q, then R
    ∃ x, P ∧ Q          there is an x such that P and Q
    f a b,  (·.x)       f(a, b),  lambda item: item.x
    some x, none        x, None
    x :: xs,  xs ++ ys  [x, *xs],  xs + ys
    xs.flatMap f        [y for x in xs for y in f(x)]
    xs.Nodup            len(set(xs)) == len(xs)

`run app events = some w` means that `events` can happen on a new thread, and leave the world `w`.
So a statement that begins this way holds for every graph, at every moment, under any schedule, with
any number of clients and crashes, and whatever the nodes reply. `ns` is a namespace: `[]` for the
outermost graph, or the path of a subgraph at any depth.
-/
namespace Surestep
variable {V : Type}

/-! ## 1. The stored thread is a sequential run -/

/-- Each saved reply is what `code` gives for the view that its task had. -/
def Thread.Follows (thread : Thread V) (code : Code V) : Prop :=
  ∀ path result, thread.results path = some result → result.reply = code path result.view

/-- No `Command` changed the state in a step that was partly saved. After a `Command` that did, some
tasks of the step have seen its update and some have not, which no sequential run explains. -/
def Thread.HasNoLateCommand (thread : Thread V) : Prop :=
  ∀ command, .command command true ∉ thread.history []

def Move.outcomes : Move V → List (Outcome V)
  | .input _ finished => finished
  | .command .. => []
  | .step outcomes => outcomes

/-- The outcomes that the history of a namespace has merged, in order. -/
def Thread.merged (thread : Thread V) (ns : Path) : List (Outcome V) :=
  (thread.history ns).flatMap Move.outcomes

/-- However its nodes vary, a thread follows some code: the code that gives the saved replies. For
any code that it follows, its history and its checkpoints are those of a sequential run. -/
def Promise.ThreadIsSequential : Prop :=
  ∀ (V : Type) (app : App V) events w, run app events = some w → w.store.HasNoLateCommand →
    (∃ code, w.store.Follows code) ∧
    ∀ code ns, w.store.Follows code →
      Sequential app code ns (w.store.history ns) (w.store.state ns)

/-- An outcome that was shown is the saved outcome of its task, and its history merges no other. -/
def Promise.ShownIsSaved : Prop :=
  ∀ (V : Type) (app : App V) events w ns shown, run app events = some w → (ns, shown) ∈ w.shown →
    w.store.outcome ns shown.task = some shown ∧
    ∀ o ∈ w.store.merged ns, o.task = shown.task → o = shown

/-- If nodes are functions, two threads that agree up to some point, such as the same first input,
and then run to the end, take the same steps and end in the same state. -/
def Promise.ResultIsUnique : Prop :=
  ∀ (V : Type) (app : App V) code events₁ events₂ w₁ w₂ earlier
      (steps₁ steps₂ : List (List (Outcome V))),
    run app events₁ = some w₁ → run app events₂ = some w₂ →
    (∀ w ∈ [w₁, w₂],
      w.store.Follows code ∧ w.store.HasNoLateCommand ∧ plan (w.store.state []) = []) →
    w₁.store.history [] = earlier ++ steps₁.map Move.step →
    w₂.store.history [] = earlier ++ steps₂.map Move.step →
    steps₁ = steps₂ ∧ w₁.store.state [] = w₂.store.state []

/-! ## 2. Each write is merged once -/

/-- No task is merged twice, and only saved outcomes are merged. A node's saved outcome has been
merged once its step is over, or the subgraph around it has handed back. START is left out, since
newer input replaces input that no node has seen. -/
def Promise.TasksAreMergedOnce : Prop :=
  ∀ (V : Type) (app : App V) events w ns, run app events = some w →
    ((w.store.merged ns).map (·.task)).Nodup ∧
    (∀ o ∈ w.store.merged ns, w.store.outcome ns o.task = some o) ∧
    ∀ task o, w.store.outcome ns task = some o → task.node ≠ START →
      task ∉ plan (w.store.state ns) ∨ (w.store.results ns).isSome → o ∈ w.store.merged ns

/-- The tasks behind an outcome, looking `depth` subgraphs deep. A subgraph that a Send made counts
as one task, since it shares no values with its parent and hands back its final ones. -/
def authors (app : App V) (thread : Thread V) : Nat → Path → Outcome V → List (Path × Outcome V)
  | 0, ns, o => [(o.task :: ns, o)]
  | depth + 1, ns, o =>
    if app.isSubgraph ns o.task ∧ o.task.send = none then
      let inner := o.task :: ns
      (withoutInput (thread.merged inner)).flatMap (authors app thread depth inner)
    else [(o.task :: ns, o)]

def Move.writes (writesOf : Outcome V → List (Write V)) : Move V → List (Write V)
  | .command given _ => given.writes
  | move => move.outcomes.flatMap writesOf

/-- Through subgraphs of any depth, a key with a reducer holds exactly the writes of its authors and
of callers' Commands, reduced in order. No author counts twice. -/
def Promise.WritesAreMergedOnce : Prop :=
  ∀ (V : Type) (app : App V) events w ns depth key reducer,
    run app events = some w → app.reducer key = some reducer →
    let authorsOf := authors app w.store depth ns
    let writes :=
      (w.store.history ns).flatMap (Move.writes fun o => (authorsOf o).flatMap (·.2.writes))
    (w.store.state ns).values key =
      reduce reducer ((app.blank ns).values key) (writesTo key writes) ∧
    (((w.store.merged ns).flatMap authorsOf).map (·.1)).Nodup

/-- A task that was shown is not running, and cannot start, in any client that can still write.
A client that has lost the thread may run the task, but can save nothing. -/
def Promise.ShownNeverRunsAgain : Prop :=
  ∀ (V : Type) (app : App V) events w ns shown client,
    run app events = some w → (ns, shown) ∈ w.shown → w.isCurrent (w.clients client) →
    (w.clients client).jobs (shown.task :: ns) = none ∧
    w.next app ⟨client, .start shown.task ns⟩ = none

/-! ## 3. Answers -/

/-- A question is closed when its task is saved, or goes on to ask a later question. -/
def closes (question : Question) (event : Event V) : Bool :=
  match event.action with
  | .save path => path = question.path
  | .ask later => later.path = question.path ∧ later.number > question.number
  | _ => false

def answerTo (question : Question) (event : Event V) : Option V :=
  match event.action with
  | .answer to value => if to = question then some value else none
  | _ => none

/-- The last answer that was addressed to a question before the question was closed. -/
def newestAnswer (question : Question) (events : List (Event V)) : Option V :=
  ((events.takeWhile (!closes question ·)).filterMap (answerTo question)).getLast?

/-- A task has heard these answers in its saved run, or in a run that can still be saved. -/
def World.HasHeard (w : World V) (path : Path) (heard : List V) : Prop :=
  (∃ result, w.store.results path = some result ∧ result.heard = heard) ∨
  ∃ id read, w.isCurrent (w.clients id) ∧ (w.clients id).jobs path = some (.running read heard)

/-- Each `interrupt()` returns the newest answer to that very question. So an answer reaches no
other question, replaces an older answer even after a stop or a crash, and has no effect once its
question is closed. -/
def Promise.NewestAnswerCounts : Prop :=
  ∀ (V : Type) (app : App V) events w path heard number answer,
    run app events = some w → w.HasHeard path heard → heard[number]? = some answer →
    newestAnswer ⟨path, number⟩ events = some answer

/-! ## 4. No update is lost -/

def Move.request : Move V → Option (Action V)
  | .input writes _ => some (.input writes)
  | .command given _ => some (.command given)
  | .step _ => none

def Event.request (event : Event V) : Option (Action V) :=
  match event.action with
  | .input _ | .command _ => some event.action
  | _ => none

/-- Whatever any clients do later, histories only grow and saved results stay. The history has every
input and Command that any client has saved, once each and in order. -/
def Promise.NoUpdateIsLost : Prop :=
  ∀ (V : Type) (app : App V) events later before after,
    run app events = some before → run app (events ++ later) = some after →
    (∀ ns, ∃ moves, after.store.history ns = before.store.history ns ++ moves) ∧
    (∀ path result,
      before.store.results path = some result → after.store.results path = some result) ∧
    (after.store.history []).filterMap Move.request = (events ++ later).filterMap Event.request

/-- A key that a Command has written keeps that value through the step, if all that the step's tasks
give the key is what subgraphs hand back without having written it. -/
def Promise.EchoesUndoNoCommand : Prop :=
  ∀ (V : Type) (schema : Schema V) g s steered next command outcomes key,
    steer schema g s command = some steered → commit schema g steered outcomes = some next →
    key ∈ command.writes.map (·.key) →
    (∀ o ∈ outcomes, ∀ write ∈ o.writes, write.key = key → isEcho schema o write) →
    next.values key = steered.values key

/-! ## 5. What the reducer laws buy -/

/-- The law that `check_reducer` tests by default. -/
def Associative (reducer : V → V → V) : Prop :=
  ∀ a b c, reducer (reducer a b) c = reducer a (reducer b c)

/-- The order of two updates makes no difference to a key that has a value. -/
def Commutative (reducer : V → V → V) : Prop :=
  ∀ a b c, reducer (reducer a b) c = reducer (reducer a c) b

/-- With an associative reducer, consecutive writes can be replaced by one write of their total. -/
def Promise.GroupingChangesNothing : Prop :=
  ∀ (V : Type) (schema : Schema V) values key reducer before (group : List V) total after,
    schema.reducer key = some reducer → Associative reducer →
    reduce reducer none group = some total →
    merge schema values (before ++ group.map (Write.mk key) ++ after) =
    merge schema values (before ++ [Write.mk key total] ++ after)

def Join.rename (name : Node → Node) (join : Join) : Join :=
  ⟨join.sources.map name, name join.target⟩

def Graph.rename (name : Node → Node) (g : Graph) : Graph :=
  { edges := g.edges.map fun (source, target) => (name source, name target)
    joins := g.joins.map (Join.rename name), deferred := g.deferred.map name }

def Reply.rename (name : Node → Node) (reply : Reply V) : Reply V :=
  { reply with goto := reply.goto.map name
               sends := reply.sends.map fun s => ⟨name s.node, s.input⟩ }

/-- The state of one graph after an input and some steps, if its nodes are functions. -/
def stateAfter (schema : Schema V) (g : Graph) (code : Node → View V → Reply V)
    (input : List (Write V)) : Nat → Option (State V)
  | 0 => begin schema { values := schema.empty } input
  | steps + 1 => (stateAfter schema g code input steps).bind fun s =>
    commit schema g s <| (plan s).map fun task =>
      outcomeOf task (viewOf s task) (code task.node (viewOf s task))

/-- If every reducer is commutative, renaming the nodes changes no value at any step. A key with no
empty value starts from its first write, so its reducer must also have `f(a, b) == f(b, a)`.
These are the laws that `check_reducers` tests for the keys that are listed as `commutative`. -/
def Promise.RenamingChangesNothing : Prop :=
  ∀ (V : Type) (schema : Schema V) g (name : Node → Node) code renamedCode input steps,
    (∀ key reducer, schema.reducer key = some reducer →
      Commutative reducer ∧ (schema.empty key = none → ∀ a b, reducer a b = reducer b a)) →
    name START = START → (∀ a b, name a = name b → a = b) →
    (∀ node view, renamedCode (name node) view = (code node view).rename name) →
    (stateAfter schema (g.rename name) renamedCode input steps).map (·.values) =
    (stateAfter schema g code input steps).map (·.values)

/-! ## 6. `surestep check --tlc` explores every real run -/

/-- For each node that ran in a step, one listed outcome has the targets of all that node's tasks
together. The search keeps one Send for each node, while real Sends may each choose differently. -/
def Covers (g : Graph) (listed : Outcome Unit → Prop) (step : List (Outcome V)) : Prop :=
  ∀ node ∈ step.map (·.task.node), ∃ o, listed o ∧ o.task.node = node ∧
    let real := step.filter (·.task.node = node)
    sorted (o.startsNow g) = sorted (real.flatMap (·.startsNow g)) ∧
    sorted (o.startsLater g) = sorted (real.flatMap (·.startsLater g))

def Move.ran : Move V → List Node
  | .step outcomes => sorted (outcomes.map (·.task.node))
  | _ => []

/-- Take a history in which no caller gave a Command. If the listed outcomes cover its steps, the
search finds a path with the same nodes at each step, and with the same nodes due after them. -/
def Promise.PathsIncludeEveryRun : Prop :=
  ∀ (V : Type) (app : App V) events w ns listed, run app events = some w →
    (∀ command late, .command command late ∉ w.store.history ns) →
    (∀ step, .step step ∈ w.store.history ns → Covers (app.graph ns) listed step) →
    ∃ f, Explored (app.graph ns) listed ((w.store.history ns).map Move.ran) f ∧
      sorted f.due = sorted (w.store.state ns).frontier.due

def Outcome.StaysWithin (targets : Node → List Node) (o : Outcome V) : Prop :=
  ∀ target ∈ o.goto ++ o.sends.map (·.node), target ∈ targets o.task.node

/-- Take any over-approximation of each node's targets. Its subsets cover every step. -/
def Promise.SubsetsOfTargetsCover : Prop :=
  ∀ (V : Type) g targets (step : List (Outcome V)),
    (∀ o ∈ step, o.StaysWithin targets) → Covers g (·.StaysWithin targets) step

end Surestep
