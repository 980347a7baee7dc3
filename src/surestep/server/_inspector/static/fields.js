// The fields of forms. A control has a `view`, and `read`, which returns its value.
//
// A control is made from a place: a `draft` with what has been typed, its `path` in that draft, and
// its `initial` value. A field that nobody has touched gives exactly that value, or undefined.

import { isObject, parseExactly } from "./api.js";
import { h } from "./dom.js";

const MAX_DEPTH = 6; // A schema may refer to itself.

export const within = (place, key, initial) => ({ ...place, path: [...place.path, key], initial });

const isTouched = ({ draft, path }) =>
  Object.keys(draft.typed).some((key) => key.startsWith(JSON.stringify(path).slice(0, -1)));

/** A field in which text is typed. `parse` turns that text into its value. */
function typedControl(selector, name, place, { shown, parse, ...attributes }) {
  const typed = place.draft.get(place.path);
  const onInput = (event) => place.draft.set(place.path, event.target.value);
  return {
    view: h(selector, { value: typed ?? shown, onInput, "aria-label": name, ...attributes }),
    read: () => (typed === undefined ? place.initial : parse(typed)),
  };
}

export function textControl(name, place, placeholder) {
  // Clearing a text that had a value gives "". Clearing what one has typed gives nothing.
  const parse = (typed) => (typed || typeof place.initial === "string" ? typed : place.initial);
  const shown = place.initial ?? "";
  return typedControl("textarea", name, place, { shown, parse, placeholder, rows: 1, dir: "auto" });
}

export function jsonControl(name, place, placeholder = "JSON", selector = "textarea.json") {
  function parse(typed) {
    try {
      return typed.trim() ? parseExactly(typed) : undefined;
    } catch (error) {
      throw new Error(`${name} is not valid JSON. ${error.message}`);
    }
  }
  const shown = JSON.stringify(place.initial, null, 2) ?? "";
  return typedControl(selector, name, place, { shown, parse, placeholder, spellcheck: false });
}

function numberControl(name, place, type, placeholder) {
  const control = jsonControl(name, place, placeholder, "input.digits");
  const pattern = type === "integer" ? /^-?(0|[1-9]\d*)$/ : /^-?(0|[1-9]\d*)(\.\d+)?(e[-+]?\d+)?$/i;
  function read() {
    const typed = place.draft.get(place.path)?.trim();
    if (typed && !pattern.test(typed)) throw new Error(`${name} must be a JSON ${type}.`);
    return control.read();
  }
  return { view: control.view, read };
}

/** Choose among [label, value] pairs. */
export function choiceControl(name, place, choices) {
  const texts = choices.map(([, value]) => JSON.stringify(value) ?? "");
  const value = place.draft.get(place.path) ?? JSON.stringify(place.initial) ?? "";
  const onChange = (event) => place.draft.set(place.path, event.target.value);
  const options = choices.map(([label], index) => h("option", { value: texts[index] }, label));
  return {
    view: h("select", { value, onChange, "aria-label": name }, options),
    read: () => (value ? parseExactly(value) : undefined),
  };
}

/** Offer several controls for one value, as [label, make] pairs. `make` is given a place. */
export function eitherControl(name, place, options) {
  const choices = options.map(([label], index) => [label, index]);
  const kind = choiceControl(`Kind of ${name}`, within(place, "kind", 0), choices);
  const [, make] = options[kind.read()] ?? options[0];
  const { view, read } = make(within(place, kind.read(), place.initial));
  return { view: h("div.either", {}, kind.view, view), read };
}

export function formOrJson(name, place, schema) {
  return eitherControl(name, place, [
    ["Form", (inner) => schemaControl(name, inner, schema)],
    ["JSON", (inner) => jsonControl(name, inner)],
  ]);
}

/** Return the part of `root` that a schema refers to. Of "X or null", that is X. */
export function resolved(given, root) {
  const schema = { ...root.$defs?.[given.$ref?.split("/").at(-1)], ...given };
  const variants = (schema.anyOf ?? schema.oneOf)?.filter((one) => one.type !== "null");
  if (variants?.length !== 1) return { ...schema, variants };
  const { anyOf, oneOf, ...rest } = schema;
  return { ...resolved(variants[0], root), ...rest };
}

function typeOf(value) {
  if (isObject(value)) return "object";
  return JSON.isRawJSON(value) ? "number" : Array.isArray(value) ? "array" : typeof value;
}

/** With `place.startsFromDefaults`, a default is a value. Otherwise it is only a hint. */
export function schemaControl(name, given, part, root = part, depth = 0) {
  const schema = resolved(part, root);
  const usesDefault = given.startsFromDefaults && given.initial === undefined;
  const place = usesDefault ? { ...given, initial: schema.default } : given;
  const { initial } = place;
  const hasValue = initial !== undefined && initial !== null;
  const hint = place.hint ?? JSON.stringify(schema.default ?? undefined);
  // The value that is there decides its control, so a schema that it does not fit cannot hide it.
  const type = hasValue ? typeOf(initial) : schema.type;
  const inner = (key, at, one) => schemaControl(key, at, one, root, depth + 1);

  if (schema.control) return schema.control(place);
  if (depth > MAX_DEPTH) return jsonControl(name, place);
  if (schema.variants?.length && !hasValue) {
    const option = (one) => [labelOf(resolved(one, root)), (at) => inner(name, at, one)];
    return eitherControl(name, place, schema.variants.map(option));
  }
  if ("const" in schema) return { view: null, read: () => schema.const };
  if (schema.enum || type === "boolean") {
    const values = new Set([initial, ...(schema.enum ?? [true, false])]);
    const label = (value) => (value === undefined ? (hint ?? "Choose…") : textOf(value));
    const choices = [...values].map((value) => [label(value), value]);
    return choiceControl(name, place, choices);
  }
  if ((type ?? "object") === "object" && (schema.properties || (hasValue && !depth))) {
    return objectControl(place, schema, inner, depth);
  }
  if (type === "string") return textControl(name, place, hint);
  if (["number", "integer"].includes(type)) {
    return numberControl(name, place, schema.type === "integer" ? "integer" : "number", hint);
  }
  return jsonControl(name, place, hint ?? (type ? `A JSON ${type}` : "JSON"));
}

const textOf = (value) => (typeof value === "string" ? value : JSON.stringify(value));

function labelOf(schema) {
  const tag = Object.values(schema.properties ?? {}).find((property) => "const" in property);
  return String(tag?.const ?? schema.const ?? schema.title ?? schema.type ?? "JSON");
}

/** With `place.sendsOnlyChanges`, the outermost object has only the keys that were touched. */
function objectControl(place, { properties = {}, required = [] }, inner, depth) {
  const initial = new Map(Object.entries(place.initial ?? {}));
  const isPartial = place.sendsOnlyChanges && !depth;
  const isRequired = (key) => required.includes(key) && !isPartial;
  const fields = [...new Set([...Object.keys(properties), ...initial.keys()])].map((key) => {
    const own = { ...within(place, key, initial.get(key)), isOptional: !isRequired(key) };
    return { key, own, control: inner(key, own, properties[key] ?? {}) };
  });

  function labelled({ key, control }) {
    const notes = [isRequired(key) && "required", properties[key]?.description].filter(Boolean);
    const beside = h("div", {}, control.view, h("p.hint", {}, notes.join(" · ")));
    return control.view && h("div.labelled", { key }, h("code", {}, key), beside);
  }

  function read() {
    if (place.isOptional && !isTouched(place)) return place.initial;
    const entries = fields
      .filter(({ own }) => !isPartial || isTouched(own))
      .map(({ key, control }) => [key, control.read()]);
    const given = entries.filter(([, value]) => value !== undefined);
    if (place.isOptional && !given.length) return undefined;
    const blank = entries.find(([key, value]) => value === undefined && isRequired(key));
    if (blank) throw new Error(`Give a value for ${blank[0]}.`);
    return Object.fromEntries(given);
  }
  return { view: h("div.fields", {}, fields.map(labelled)), read };
}
