import Model.Step
/-! What a saver keeps of one thread, and the entries that change it. -/
namespace Surestep
variable {V : Type}

/-- A copy of `table` in which `key` has `value`. -/
def put {K A : Type} [DecidableEq K] (table : K → A) (key : K) (value : A) : K → A :=
  fun other => if other = key then value else table other

/-- One call of `interrupt()`. Each task's questions are numbered from 0. -/
structure Question where
  path : Path
  number : Nat
  deriving DecidableEq

/-- One run of a task: what it read, the answers that it heard, and what it replied. -/
structure Result (V : Type) where
  view : View V
  heard : List V
  reply : Reply V

/-- How one checkpoint came from the one before. -/
inductive Move (V : Type)
  | input (writes : List (Write V)) (finished : List (Outcome V))
  /-- A `Command` is late if some task of its step had already saved something. -/
  | command (command : Reply V) (late : Bool)
  | step (outcomes : List (Outcome V))

structure Thread (V : Type) where
  /-- The newest checkpoint of each namespace. -/
  state : Path → State V
  /-- The moves that led to that checkpoint, oldest first. -/
  history : Path → List (Move V) := fun _ => []
  results : Path → Option (Result V) := fun _ => none
  /-- How many questions each task has paused at. -/
  asked : Path → Nat := fun _ => 0
  answers : Question → Option V := fun _ => none

/-- What one write to the saver holds. -/
inductive Entry (V : Type)
  | input (writes : List (Write V))
  | command (command : Reply V)
  | answer (question : Question) (value : V)
  | question (question : Question)
  | subgraph (task : Task) (ns : Path)
  | result (path : Path) (result : Result V)
  | checkpoint (ns : Path)

namespace Thread

def outcome (thread : Thread V) (ns : Path) (task : Task) : Option (Outcome V) :=
  (thread.results (task :: ns)).map fun result => outcomeOf task result.view result.reply

/-- Whether a task is due and has no saved result, and the same holds for each task around it. -/
def isDue (thread : Thread V) : Path → Bool
  | [] => true
  | task :: ns =>
    task ∈ plan (thread.state ns) && (thread.results (task :: ns)).isNone && thread.isDue ns

/-- Whether a task has saved its result, or a checkpoint of its subgraph. -/
def hasSaved (thread : Thread V) (path : Path) : Bool :=
  (thread.results path).isSome || (thread.state path).step > 0

/-- Whether an answer to this question counts: it is the last that an unfinished task has asked. -/
def isOpen (thread : Thread V) (question : Question) : Bool :=
  (thread.results question.path).isNone && thread.asked question.path = question.number + 1

/-- The outcomes that new input keeps. Earlier input that no node has seen is replaced. -/
def finished (thread : Thread V) : List (Outcome V) :=
  let tasks := plan (thread.state [])
  if tasks.all (·.node = START) then [] else tasks.filterMap (thread.outcome [])

def move (thread : Thread V) (ns : Path) (move : Move V) (next : State V) : Thread V :=
  { thread with state := put thread.state ns next
                history := put thread.history ns (thread.history ns ++ [move]) }

/-- The thread with one more entry, or `none` if the engine would not make that entry now. -/
def add (app : App V) (thread : Thread V) : Entry V → Option (Thread V)
  | .input writes =>
    let next := begin app.toSchema (thread.state []) writes thread.finished
    thread.move [] (.input writes thread.finished) next
  | .command command =>
    let late := (plan (thread.state [])).any fun task => thread.hasSaved [task]
    (steer app.toSchema (app.graph []) (thread.state []) command).map
      (thread.move [] (.command command late))
  | .answer question value =>
    if thread.isOpen question then some { thread with answers := put thread.answers question value }
    else thread
  | .question ⟨path, number⟩ =>
    some { thread with asked := put thread.asked path (max (thread.asked path) (number + 1)) }
  | .subgraph task ns =>
    let path := task :: ns
    let input := inputOf app.toSchema (thread.state ns) task
    if thread.isDue path ∧ app.isSubgraph ns task ∧ (thread.state path).step = 0 then
      thread.move path (.input input []) (begin app.toSchema (thread.state path) input)
    else none
  | .result path result => some { thread with results := put thread.results path result }
  | .checkpoint ns =>
    let tasks := plan (thread.state ns)
    let outcomes := tasks.filterMap (thread.outcome ns)
    if thread.isDue ns ∧ tasks ≠ [] ∧ ∀ task ∈ tasks, (thread.results (task :: ns)).isSome then
      (commit app.toSchema (app.graph ns) (thread.state ns) outcomes).map
        (thread.move ns (.step outcomes))
    else none

end Thread
end Surestep
