/-!
Which work is due at each step: edges, routes, Sends, joins and deferred nodes.

This is the half of `_core/step.py` that does not look at values. Its definitions have the names
of those in `Frontier.tla`. Throughout the model, `V` is the type of the user's values.
-/
namespace Surestep
variable {V : Type}

/-- Nodes are numbered from 1 in the order of their names. END is left out. -/
abbrev Node := Nat
abbrev START : Node := 0
abbrev Key := Nat

structure Join where
  sources : List Node
  target : Node
  deriving DecidableEq

/-- Routers are not listed, because a task may choose any targets. -/
structure Graph where
  edges : List (Node × Node) := []
  joins : List Join := []
  deferred : List Node := []
  subgraphs : List Node := []

structure Write (V : Type) where
  key : Key
  value : V

structure Send (V : Type) where
  node : Node
  input : List (Write V)

structure Task where
  step : Nat
  node : Node
  /-- Its place among the step's Sends, if a Send made it. -/
  send : Option Nat := none
  deriving DecidableEq

/-- What a node and its routers return together, or what a caller's `Command` holds. -/
structure Reply (V : Type) where
  writes : List (Write V) := []
  goto : List Node := []
  sends : List (Send V) := []

/-- All that a finished task contributes to its step. -/
structure Outcome (V : Type) extends Reply V where
  task : Task
  /-- The plain keys that a subgraph hands back without having written them. -/
  echoes : List Key := []

structure Frontier (V : Type) where
  nodes : List Node := []
  sends : List (Send V) := []
  /-- The sources that each unfinished join has heard from. -/
  arrived : List (Join × Node) := []
  deferred : List Node := []

/-- Python's `sorted(set(nodes))`. -/
def sorted (nodes : List Node) : List Node :=
  (List.range (nodes.sum + 1)).filter (· ∈ nodes)

/-- The nodes that are due, with a repeat for each Send. -/
def Frontier.due (f : Frontier V) : List Node := f.nodes ++ f.sends.map (·.node)

/-- New input replaces what was due. Joins and deferred nodes go on waiting. -/
def Frontier.enter (f : Frontier V) : Frontier V := { f with nodes := [START], sends := [] }

def complete (arrived : List (Join × Node)) (join : Join) : Bool :=
  join.sources.all fun source => (join, source) ∈ arrived

/-- Tells each join which of its sources `ran`. -/
def arrive (g : Graph) (arrived : List (Join × Node)) (ran : List Node) : List (Join × Node) :=
  let awaited := g.joins.flatMap fun join => join.sources.map (join, ·)
  awaited.filter fun pair => pair ∈ arrived ∨ pair.2 ∈ ran

/-- The nodes that edges and complete joins lead to. -/
def successors (g : Graph) (arrived : List (Join × Node)) (ran : List Node) : List Node :=
  (g.edges.filter (·.1 ∈ ran)).map (·.2) ++ (g.joins.filter (complete arrived)).map (·.target)

/-- Holds deferred nodes back while anything else is due. Their joins stay complete until then. -/
def defer (g : Graph) (f : Frontier V) : Frontier V :=
  let waiting := sorted (f.deferred ++ f.nodes.filter (· ∈ g.deferred))
  let others := sorted (f.nodes.filter (· ∉ g.deferred))
  if others.isEmpty && f.sends.isEmpty then
    { f with nodes := waiting, deferred := []
             arrived := f.arrived.filter (!complete f.arrived ·.1) }
  else
    { f with nodes := others, deferred := waiting }

/-- What is due after a step whose tasks had these outcomes. -/
def advance (g : Graph) (f : Frontier V) (outcomes : List (Outcome V)) : Frontier V :=
  let ran := outcomes.map (·.task.node)
  let arrived := arrive g f.arrived ran
  defer g {
    nodes := successors g arrived ran ++ outcomes.flatMap (·.goto)
    sends := outcomes.flatMap (·.sends)
    arrived := arrived.filter fun (join, _) => !complete arrived join || join.target ∈ g.deferred
    deferred := f.deferred }

/-- A caller's `Command(goto=...)` adds to the step that is due. -/
def redirect (g : Graph) (f : Frontier V) (command : Reply V) : Frontier V :=
  let f := { f with sends := f.sends ++ command.sends }
  if command.goto.isEmpty then f
  else if f.nodes.isEmpty then defer g { f with nodes := command.goto }
  else { f with nodes := sorted (f.nodes ++ command.goto.filter (· ∉ g.deferred))
                deferred := sorted (f.deferred ++ command.goto.filter (· ∈ g.deferred)) }

end Surestep
