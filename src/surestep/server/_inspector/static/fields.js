// Forms made from JSON Schema. A control has an `element`, and `read`, which returns its value as
// JSON text, or undefined if it was left blank.

import { objectText } from "./api.js";
import { button, fill, h, problem } from "./dom.js";

const MAX_DEPTH = 4; // A schema may refer to itself.
const MASK = "**********";

/** Enter in a field, or Ctrl+Enter in a text area, submits it. */
export function form(fields, label, action, ...others) {
  const failure = h("div");
  const submit = h("button.primary", {}, label);
  async function onsubmit(event) {
    event.preventDefault();
    if (submit.disabled) return;
    submit.disabled = true;
    fill(failure);
    try {
      await action();
    } catch (error) {
      fill(failure, problem(error));
    }
    submit.disabled = false;
  }
  const onkeydown = (event) =>
    event.key === "Enter" && (event.ctrlKey || event.metaKey) && element.requestSubmit();
  const element = h(
    "form",
    { onsubmit, onkeydown },
    fields,
    failure,
    h("div.actions", {}, submit, others),
  );
  return element;
}

/** Show a form above the page. `make` is given what closes it. */
export function dialog(title, make) {
  const element = h("dialog", { "aria-label": title, onclose: () => element.remove() });
  const close = () => element.close();
  document.body.append(
    fill(element, h("h1", {}, title), make(close, button("Cancel", close, "quiet"))),
  );
  element.showModal();
  element.querySelector("textarea, input")?.focus();
}

export function jsonControl(name, text = "", placeholder = "JSON") {
  const rows = Math.min(Math.max(text.split("\n").length, 1), 18);
  const element = h(
    "textarea.json",
    { rows, placeholder, spellcheck: "false", "aria-label": name },
    text,
  );
  function read() {
    if (!element.value.trim()) return undefined;
    try {
      JSON.parse(element.value);
    } catch (error) {
      throw new Error(`${name} is not valid JSON. ${error.message}`);
    }
    if (text.includes(`"${MASK}"`) && element.value.includes(`"${MASK}"`)) {
      throw new Error(`${MASK} stands for a secret. Type the real one, or leave it out.`);
    }
    return element.value;
  }
  return { element, read };
}

export function textControl(name, text = "", convert = (typed) => typed) {
  const element = h("textarea", { rows: 1, "aria-label": name }, text);
  return {
    element,
    read: () => (element.value ? JSON.stringify(convert(element.value)) : undefined),
  };
}

/** Offer several controls for one value, as [label, make] pairs. */
export function eitherControl(name, options) {
  const holder = h("div");
  const made = [];
  const chosen = () => (made[select.selectedIndex] ??= options[select.selectedIndex][1]());
  const onchange = () => fill(holder, chosen().element);
  const select = h(
    "select",
    { onchange, "aria-label": `Kind of ${name}` },
    options.map(([label]) => h("option", {}, label)),
  );
  onchange();
  return { element: h("div.either", {}, select, holder), read: () => chosen().read() };
}

export function schemaControl(name, given, root = given, depth = 0) {
  const resolve = (part) => ({ ...root.$defs?.[part.$ref?.split("/").at(-1)], ...part });
  const schema = resolve(given);
  const inner = (key, part) => schemaControl(key, part, root, depth + 1);
  const variants = (schema.anyOf ?? schema.oneOf)
    ?.map(resolve)
    .filter((one) => one.type !== "null");
  if (depth > MAX_DEPTH) return jsonControl(name);
  if (variants?.length === 1) return inner(name, { default: schema.default, ...variants[0] });
  if (variants?.length)
    return eitherControl(
      name,
      variants.map((one) => [labelOf(one), () => inner(name, one)]),
    );
  if ("const" in schema) return { element: null, read: () => JSON.stringify(schema.const) };
  if (schema.enum || schema.type === "boolean")
    return choiceControl(name, schema.enum ?? [true, false], schema.default);
  if (schema.properties) return objectControl(schema, inner, depth);
  if (schema.type === "string") return textControl(name, schema.default ?? "");
  if (!["number", "integer"].includes(schema.type))
    return jsonControl(name, "", schema.type ? `A JSON ${schema.type}` : "JSON");
  const step = schema.type === "integer" ? 1 : "any";
  const element = h("input", { type: "number", step, value: schema.default, "aria-label": name });
  const exact = () =>
    /^-?\d+$/.test(element.value) ? BigInt(element.value) : Number(element.value);
  return { element, read: () => (element.value ? String(exact()) : undefined) };
}

function labelOf(schema) {
  const tag = Object.values(schema.properties ?? {}).find((property) => "const" in property);
  return String(tag?.const ?? schema.const ?? schema.title ?? schema.type ?? "JSON");
}

function choiceControl(name, values, chosen) {
  const options = values.map((value) =>
    h("option", { value: JSON.stringify(value), selected: value === chosen }, String(value)),
  );
  const element = h(
    "select",
    { "aria-label": name },
    h("option", { value: "" }, "Choose…"),
    options,
  );
  return { element, read: () => element.value || undefined };
}

function objectControl({ properties, required = [] }, inner, depth) {
  const controls = Object.entries(properties).map(([key, schema]) => [
    key,
    schema.control ?? inner(key, schema),
  ]);
  const labelled = ([key, { element }]) => {
    const notes = [required.includes(key) && "required", properties[key].description].filter(
      Boolean,
    );
    return (
      element &&
      h(
        "div.labelled",
        {},
        h("code", {}, key),
        h("div", {}, element, h("p.hint", {}, notes.join(" · "))),
      )
    );
  };
  function read() {
    const entries = controls.map(([key, control]) => [key, control.read()]);
    if (depth > 1 && entries.every(([, text]) => text === undefined)) return undefined;
    const blank = entries.find(([key, text]) => text === undefined && required.includes(key));
    if (blank) throw new Error(`Give a value for ${blank[0]}.`);
    return objectText(entries);
  }
  return { element: h("div.fields", {}, controls.map(labelled)), read };
}
