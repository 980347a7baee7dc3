import Lean.Data.Json
import Model.Engine
/-!
The model as a program. Each line of input is a `Case` in JSON. Each line of output lists what the
model holds after each of the case's events, up to the first event that cannot happen.
-/
open Lean Surestep

deriving instance FromJson, ToJson for Join, Write, Send, Surestep.Task, Reply, Outcome, Frontier
deriving instance FromJson for Graph, Question, Action, Event

abbrev Value := List Nat

/-- The reducers of `graphs.py`. -/
def reducerNamed : String → Option (Value → Value → Value)
  | "add" | "extend" => some (· ++ ·)
  | "scramble" => some fun old new => [(31 * old.sum + 7 * new.sum + 1) % 1009]
  | _ => none

structure Case where
  /-- Each key's reducer and empty value. -/
  keys : List (String × Option Value)
  graphs : List (List Node × Graph)
  events : List (Event Value)
  deriving FromJson

def Case.app (case : Case) : App Value :=
  let reducers := case.keys.map (reducerNamed ·.1)
  { keys := List.range case.keys.length
    reducer := fun key => reducers[key]?.join
    empty := fun key => case.keys[key]?.bind (·.2)
    graphs := fun nodes => (case.graphs.lookup nodes).getD {} }

def checkpoint (app : App Value) (s : State Value) : Json :=
  json% { values: $(asWrites app.keys s.values), step: $(s.step), input: $(s.input),
          frontier: $(s.frontier), wrote: $(s.wrote), plan: $(plan s) }

/-- The part of the world that an event has changed. -/
def observe (app : App Value) (w : World Value) (event : Event Value) : Json :=
  let jobs := (w.clients event.client).jobs
  match event.action with
  | .input _ | .command _ => checkpoint app (w.store.state [])
  | .commit ns => checkpoint app (w.store.state ns)
  | .enter task ns => checkpoint app (w.store.state (task :: ns))
  | .save (task :: ns) => toJson (w.store.outcome ns task)
  | .start task ns =>
    if let some (.running read _) := jobs (task :: ns) then toJson (inputOf app.toSchema read task)
    else .null
  | .hear path => if let some (.running _ heard) := jobs path then toJson heard else .null
  | _ => .null

def replay (case : Case) : Array Json := Id.run do
  let app := case.app
  let mut world := World.new app
  let mut seen := #[]
  for event in case.events do
    let some next := world.next app event | break
    world := next
    seen := seen.push (observe app world event)
  return seen

def main : IO Unit := do
  let input ← IO.getStdin
  repeat
    let line ← input.getLine
    if line.isEmpty then break
    let case ← IO.ofExcept (Json.parse line >>= fromJson?)
    IO.println (Json.arr (replay case)).compress
