import Lean
import Examples
/-! Checks that nothing is taken on trust, and that each promise has a proof and an example. -/
open Lean

def standardAxioms := [``propext, ``Classical.choice, ``Quot.sound]

/-- The definitions and theorems of this project, including any in this file. -/
def ours (env : Environment) : Array ConstantInfo := Id.run do
  let mut found := env.constants.map₂.toArray.map (·.2)
  for name in env.header.moduleNames, data in env.header.moduleData do
    if name.getRoot ∈ [`Model, `Promises, `Proofs, `Examples] then found := found ++ data.constants
  return found

def audit : CoreM Unit := do
  let env ← getEnv
  let all := ours env
  for info in all do
    -- `sorry` and `native_decide` each leave an axiom behind.
    for used in ← collectAxioms info.name do
      unless used ∈ standardAxioms do logError m!"{info.name} rests on the axiom {used}."
    if (Compiler.getImplementedBy? env info.name).isSome || isExtern env info.name then
      logError m!"The program would run other code in the place of {info.name}."
  let promises := all.filter (·.name.getPrefix == `Surestep.Promise)
  let examples := all.filter (·.name.getPrefix == `Surestep.Example)
  for promise in promises do
    let proofs := all.filter fun info => info.isTheorem && info.type.isConstOf promise.name
    if proofs.isEmpty then logError m!"{promise.name} has no proof."
    else unless proofs.any fun proof =>
      examples.any (·.getUsedConstantsAsSet.contains proof.name) do
      logError m!"{promise.name} has no example."
  IO.println s!"{promises.size} promises are proved, each with an example, from Lean's own axioms."

#eval audit
