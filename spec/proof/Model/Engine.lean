import Model.Thread
/-!
The engine of `_engine/`, under `durability="sync"`: one thread, and any number of clients.

    load -> input, command or answers -> [ start -> finish -> save -> report, for each task
                                           in any order; commit ]*

A client decides everything from its own copy of the thread, which may be out of date. Events of
different tasks and clients come in any order, and a crash may come between any two. The `finish`
event brings its own reply, so a node may give any result, and another when it runs again.
-/
namespace Surestep
variable {V : Type}

/-- A task in a client's memory. -/
inductive Job (V : Type)
  | running (read : State V) (heard : List V)
  | finished (result : Result V)

structure Client (V : Type) where
  copy : Thread V
  /-- The revision that `copy` is a copy of, or `none` outside a call. -/
  revision : Option Nat := none
  /-- Whether this call has started a task. What the caller brings is saved before that. -/
  working : Bool := false
  jobs : Path → Option (Job V) := fun _ => none

structure World (V : Type) where
  store : Thread V
  /-- Counts the writes to the store. -/
  revision : Nat := 0
  clients : Nat → Client V
  /-- Every outcome that any caller was shown, with its namespace. -/
  shown : List (Path × Outcome V) := []

inductive Action (V : Type)
  /-- A call begins by reading the thread. Nothing here keeps a second client out. -/
  | load
  /-- The call returns, is stopped or cancelled, or its process dies. What is unsaved is lost. -/
  | crash
  | input (writes : List (Write V))
  | command (command : Reply V)
  | answer (question : Question) (value : V)
  | start (task : Task) (ns : Path)
  /-- A subgraph saves its input. -/
  | enter (task : Task) (ns : Path)
  /-- `interrupt()` returns an answer. -/
  | hear (path : Path)
  /-- `interrupt()` finds no answer. The task pauses, and its question is saved. -/
  | ask (question : Question)
  /-- A node raises. It may be started again. -/
  | fail (path : Path)
  | finish (task : Task) (ns : Path) (reply : Reply V)
  | save (path : Path)
  /-- The caller is shown a task's outcome. -/
  | report (task : Task) (ns : Path)
  /-- A step's writes are merged, and the next checkpoint is saved. -/
  | commit (ns : Path)

structure Event (V : Type) where
  client : Nat
  action : Action V

def Client.withJob (me : Client V) (path : Path) (job : Option (Job V)) : Client V :=
  { me with jobs := put me.jobs path job }

def World.withClient (w : World V) (id : Nat) (me : Client V) : World V :=
  { w with clients := put w.clients id me }

/-- The fence: whether nobody else has written since this client read the thread. -/
def World.isCurrent (w : World V) (me : Client V) : Bool := me.revision = some w.revision

/-- A client adds an entry to its copy, and that copy replaces the stored thread. -/
def World.write (app : App V) (w : World V) (id : Nat) (me : Client V) (entry : Entry V) :
    Option (World V) :=
  if w.isCurrent me then
    (me.copy.add app entry).map fun thread =>
      { w with store := thread, revision := w.revision + 1 }.withClient id
        { me with copy := thread, revision := some (w.revision + 1) }
  else none

/-- The view of a task that has read `read`, or `none` while its subgraph has not ended. -/
def Thread.view (app : App V) (thread : Thread V) (read : State V) (task : Task) (ns : Path) :
    Option (View V) :=
  let inner := thread.state (task :: ns)
  if !app.isSubgraph ns task then viewOf read task
  else if inner.step > 0 ∧ plan inner = [] then viewAfter app.toSchema read task inner
  else none

/-- The world after one event, or `none` if that event cannot happen. -/
def World.next (app : App V) (w : World V) (event : Event V) : Option (World V) :=
  let id := event.client
  let me := w.clients id
  match event.action with
  | .load => w.withClient id { copy := w.store, revision := w.revision }
  | .crash => w.withClient id { copy := me.copy }
  | .input writes => if me.working then none else w.write app id me (.input writes)
  | .command command => if me.working then none else w.write app id me (.command command)
  | .answer question value =>
    if me.working then none else w.write app id me (.answer question value)
  | .start task ns =>
    if me.revision.isSome ∧ me.copy.isDue (task :: ns) ∧ (me.jobs (task :: ns)).isNone then
      let job := Job.running (me.copy.state ns) []
      w.withClient id ({ me with working := true }.withJob (task :: ns) job)
    else none
  | .enter task ns => w.write app id me (.subgraph task ns)
  | .hear path =>
    match me.jobs path with
    | some (.running read heard) =>
      (me.copy.answers ⟨path, heard.length⟩).map fun answer =>
        w.withClient id (me.withJob path (Job.running read (heard ++ [answer])))
    | _ => none
  | .ask question =>
    match me.jobs question.path with
    | some (.running _ heard) =>
      if question.number = heard.length ∧ (me.copy.answers question).isNone then
        w.write app id (me.withJob question.path none) (.question question)
      else none
    | _ => none
  | .fail path => w.withClient id (me.withJob path none)
  | .finish task ns reply =>
    match me.jobs (task :: ns) with
    | some (.running read heard) =>
      (me.copy.view app read task ns).map fun view =>
        w.withClient id (me.withJob (task :: ns) (Job.finished ⟨view, heard, reply⟩))
    | _ => none
  | .save path =>
    match me.jobs path with
    | some (.finished result) => w.write app id (me.withJob path none) (.result path result)
    | _ => none
  | .report task ns =>
    (me.copy.outcome ns task).map fun outcome => { w with shown := (ns, outcome) :: w.shown }
  | .commit ns => w.write app id me (.checkpoint ns)

def World.new (app : App V) : World V :=
  let thread := { state := app.blank }
  { store := thread, clients := fun _ => { copy := thread } }

/-- The world after these events on a new thread, or `none` if they cannot happen. -/
def run (app : App V) (events : List (Event V)) : Option (World V) :=
  events.foldlM (World.next app) (World.new app)

end Surestep
