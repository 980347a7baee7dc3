import Model.Frontier
/-! A checkpoint and the functions that change it: `_core/step.py` and `_core/handback.py`. -/
namespace Surestep
variable {V : Type}

/-- The value of each key, if it has one. -/
abbrev Values (V : Type) := Key → Option V

structure Schema (V : Type) where
  keys : List Key
  /-- A key with no reducer is called plain. -/
  reducer : Key → Option (V → V → V)
  /-- The values before any write, such as `[]` for a list with a reducer. -/
  empty : Values V

structure State (V : Type) where
  values : Values V
  /-- The number of the step that is due. It is 0 until the first input. -/
  step : Nat := 0
  /-- Input that START has yet to take. -/
  input : List (Write V) := []
  frontier : Frontier V := {}
  /-- The keys that callers' Commands have written since this step became due. -/
  steered : List Key := []
  /-- What this graph's own nodes have written, for a subgraph to hand back. -/
  wrote : List (Write V) := []

/-- The tasks that are due, in merge order: nodes by name, then Sends as they were sent. -/
def plan (s : State V) : List Task :=
  s.frontier.nodes.map (⟨s.step, ·, none⟩)
    ++ s.frontier.sends.zipIdx.map fun (send, index) => ⟨s.step, send.node, some index⟩

def writesTo (key : Key) (writes : List (Write V)) : List V :=
  (writes.filter (·.key = key)).map (·.value)

/-- `functools.reduce`. A key that has no value starts from its first write. -/
def reduce (reducer : V → V → V) (current : Option V) (writes : List V) : Option V :=
  writes.foldl (fun value write => some (value.elim write (reducer · write))) current

def merge (schema : Schema V) (values : Values V) (writes : List (Write V)) : Values V :=
  fun key => reduce ((schema.reducer key).getD fun _ new => new) (values key) (writesTo key writes)

def Schema.isPlain (schema : Schema V) (key : Key) : Bool := (schema.reducer key).isNone

/-- Two writes to a plain key in one step raise `InvalidUpdateError`. -/
def conflict (schema : Schema V) (writes : List (Write V)) : Bool :=
  writes.any fun write => schema.isPlain write.key && (writesTo write.key writes).length > 1

def isEcho (schema : Schema V) (o : Outcome V) (write : Write V) : Bool :=
  schema.isPlain write.key && write.key ∈ o.echoes

/-- All the writes of a step, except echoes of a key that a caller or another task also writes. -/
def competing (schema : Schema V) (steered : List Key) (outcomes : List (Outcome V)) :
    List (Write V) :=
  let all := outcomes.flatMap (·.writes)
  outcomes.flatMap fun o =>
    o.writes.filter fun write =>
      !(isEcho schema o write && (write.key ∈ steered || (writesTo write.key all).length > 1))

def withoutInput (outcomes : List (Outcome V)) : List (Outcome V) :=
  outcomes.filter (·.task.node ≠ START)

/-- Finishes a step, or gives `none` if its writes conflict. -/
def commit (schema : Schema V) (g : Graph) (s : State V) (outcomes : List (Outcome V)) :
    Option (State V) :=
  let writes := competing schema s.steered outcomes
  if conflict schema writes then none else some {
    values := merge schema s.values writes
    step := s.step + 1
    frontier := advance g s.frontier outcomes
    wrote := s.wrote ++
      (withoutInput outcomes).flatMap fun o => o.writes.filter (!isEcho schema o ·) }

/-- Takes new input. The step that was due is abandoned, except for the writes of `finished`. -/
def begin (schema : Schema V) (s : State V) (input : List (Write V))
    (finished : List (Outcome V) := []) : State V :=
  let writes := competing schema s.steered finished
  let kept := if conflict schema writes then finished.flatMap (·.writes) else writes
  { s with values := merge schema s.values kept, step := s.step + 1, input,
           frontier := s.frontier.enter, steered := [] }

/-- Applies a caller's `Command` to the step that is due, without finishing that step. -/
def steer (schema : Schema V) (g : Graph) (s : State V) (command : Reply V) : Option (State V) :=
  if conflict schema command.writes then none else some { s with
    values := merge schema s.values command.writes
    frontier := redirect g s.frontier command
    steered := s.steered ++ command.writes.map (·.key) }

/-! ## Tasks and subgraphs -/

/-- A task, followed by the subgraph tasks that it is inside, innermost first. The path of a
subgraph task is also the namespace of its subgraph. The outermost graph's namespace is `[]`. -/
abbrev Path := List Task

/-- A graph with its subgraphs, to any depth. They all have the same state class. -/
structure App (V : Type) extends Schema V where
  /-- Finds a graph by the nodes that it is inside. -/
  graphs : List Node → Graph

def App.graph (app : App V) (ns : Path) : Graph := app.graphs (ns.map (·.node))

def App.isSubgraph (app : App V) (ns : Path) (task : Task) : Bool :=
  task.node ∈ (app.graph ns).subgraphs

/-- The state before any input. A subgraph that no Send made takes every value from its parent. -/
def App.blank (app : App V) : Path → State V
  | ⟨_, _, none⟩ :: _ => { values := fun _ => none }
  | _ => { values := app.empty }

def asWrites (keys : List Key) (values : Values V) : List (Write V) :=
  keys.filterMap fun key => (values key).map (⟨key, ·⟩)

def sentTo (s : State V) (task : Task) : Option (List (Write V)) :=
  task.send.bind fun index => s.frontier.sends[index]?.map (·.input)

/-- What a node or a subgraph is called with: its Send's input, or else the state. -/
def inputOf (schema : Schema V) (s : State V) (task : Task) : List (Write V) :=
  (sentTo s task).getD (asWrites schema.keys s.values)

/-- Writes that the engine makes in a node's place, with the keys among them that are echoes. -/
structure Given (V : Type) where
  writes : List (Write V)
  echoes : List Key := []

/-- What a subgraph gives its parent. Where its values began as the parent's, a key with a reducer
gets only what the subgraph's nodes wrote. Any other key gets its final value. -/
def handBack (schema : Schema V) (task : Task) (final : State V) : Given V :=
  let values := asWrites schema.keys final.values
  { writes :=
      if task.send.isSome then values
      else final.wrote.filter (!schema.isPlain ·.key) ++ values.filter (schema.isPlain ·.key)
    echoes := (values.map (·.key)).filter fun key =>
      schema.isPlain key && (writesTo key final.wrote).isEmpty }

/-- All that a task's node and routers can read, apart from answers. -/
structure View (V : Type) where
  values : Values V
  sent : Option (List (Write V))
  /-- START writes the input, and a subgraph what it hands back. Only their routers reply. -/
  given : Option (Given V)

/-- The view of a task that is due in `s`, and is not a subgraph. -/
def viewOf (s : State V) (task : Task) : View V :=
  ⟨s.values, sentTo s task, if task.node = START then some { writes := s.input } else none⟩

/-- The view of a task that is due in `s`, and whose subgraph has ended in `final`. -/
def viewAfter (schema : Schema V) (s : State V) (task : Task) (final : State V) : View V :=
  { viewOf s task with given := handBack schema task final }

def outcomeOf (task : Task) (view : View V) (reply : Reply V) : Outcome V :=
  let given := view.given.getD { writes := reply.writes }
  { reply with task, writes := given.writes, echoes := given.echoes }

end Surestep
