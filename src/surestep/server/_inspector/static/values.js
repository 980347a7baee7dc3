// Shows the excerpts of one step's values, and asks for more of them when they are opened.

import { read } from "./api.js";
import { button, counted, fill, h, loading, problem } from "./dom.js";

export class Values {
  /** `edit`, if given, is called with the path of a key or a message that is to be edited. */
  constructor(place, edit = null) {
    Object.assign(this, { place, edit });
  }

  more({ path }, options = {}) {
    return read("value", { ...this.place, path: JSON.stringify(path), ...options });
  }

  show(excerpt) {
    switch (excerpt.kind) {
      case "literal":
        return h("code.literal", {}, excerpt.text);
      case "text":
        return excerpt.size ? h("span.text", {}, this.text(excerpt)) : h("code.hint", {}, '""');
      case "message":
        return this.message(excerpt, []);
      default:
        return excerpt.kind === "conversation" && excerpt.items
          ? this.conversation(excerpt)
          : this.container(excerpt);
    }
  }

  state(excerpt) {
    return this.fields(excerpt, true);
  }

  /** A button that gives way to the next stretch of a value. */
  rest(excerpt, noun, show) {
    if (excerpt.end >= excerpt.size) return null;
    const load = async () => {
      const next = await this.more(excerpt, { edge: excerpt.end, raw: true });
      element.replaceWith(...show(next).filter(Boolean));
    };
    const element = button(
      `Show more (${counted(excerpt.size - excerpt.end, noun)} left)`,
      load,
      "link",
    );
    return element;
  }

  text(excerpt) {
    return [excerpt.text, this.rest(excerpt, "character", (next) => this.text(next))];
  }

  container(excerpt) {
    if (!excerpt.size) return h("code.hint", {}, excerpt.preview);
    const noun = { list: "item", dict: "key", conversation: "message" }[excerpt.kind];
    const body = h("div.nested", {}, excerpt.items && this.fields(excerpt));
    const ontoggle = async () => {
      if (!element.open || body.querySelector(":scope > :not(.problem)")) return;
      fill(body, loading());
      try {
        const opened = await this.more(excerpt);
        fill(
          body,
          ["list", "dict"].includes(opened.kind) ? this.fields(opened) : this.show(opened),
        );
      } catch (error) {
        fill(body, problem(error));
      }
    };
    const summary = h(
      "summary",
      {},
      h("code.line.preview", {}, excerpt.preview),
      h("span.hint.size", {}, counted(excerpt.size, noun)),
    );
    const element = h("details", { open: Boolean(excerpt.items), ontoggle }, summary, body);
    return element;
  }

  fields(excerpt, isState = false) {
    const rows = excerpt.items.map(([key, value]) => {
      const isChat = value.kind === "conversation" && value.items;
      const edit =
        isState &&
        this.edit &&
        !isChat &&
        button("Edit", () => this.edit(["state", key]), "link.aside", {
          "aria-label": `Edit ${key}`,
        });
      return h(
        `div.field.${isChat ? "stacked" : ""}`,
        {},
        h("span.key", {}, key),
        h("div.value", {}, this.show(value)),
        edit,
      );
    });
    const rest = this.rest(excerpt, "item", (next) => this.fields(next, isState));
    return rest ? [...rows, rest] : rows;
  }

  /** It is shown from its end. A tool's result stands with its call, if both are loaded. */
  conversation(excerpt) {
    const element = h("div.conversation");
    const render = ({ start }, items) => {
      const called = new Set(items.flatMap((item) => item.calls ?? []).map((call) => call.id));
      const results = items.filter((item) => item.answers && called.has(item.answers.id));
      const earlier = async () => {
        const before = await this.more(excerpt, { edge: start });
        render(before, [...before.items, ...items]);
      };
      const show = (item) =>
        item.kind === "message" ? this.message(item, results) : h("div", {}, this.show(item));
      return fill(
        element,
        start > 0 && button(`Show earlier (${counted(start, "message")})`, earlier, "link"),
        items.filter((item) => !results.includes(item)).map(show),
      );
    };
    return render(excerpt, excerpt.items);
  }

  message(message, results) {
    const call = ({ id, name, args }) => {
      const own = results.filter((result) => result.answers.id === id);
      return h(
        "div.call",
        {},
        h("div.heading", {}, h("code", {}, name), h("div.value", {}, this.show(args))),
        own.map((result) => this.spoken(result, "result")),
      );
    };
    const about = message.answers?.preview ?? message.name;
    return this.spoken(
      message,
      message.role,
      about ? h("code.line.hint", {}, about) : null,
      message.calls.map(call),
    );
  }

  spoken(message, role, about = null, calls = []) {
    const data = h("div.nested", { hidden: true });
    const toggleData = async () => {
      if (!data.firstChild) fill(data, this.fields(await this.more(message, { raw: true })));
      data.hidden = !data.hidden;
    };
    const canEdit = this.edit && message.path.length === 3;
    return h(
      `div.message.${message.failed ? "failed" : role === "human" ? "human" : ""}`,
      {},
      h("span.role.line", {}, message.failed ? "error" : role),
      h(
        "div.value",
        {},
        about,
        message.parts.map((part) => h("div", {}, this.show(part))),
        calls,
        data,
      ),
      h(
        "span.aside",
        {},
        canEdit && button("Edit", () => this.edit(message.path), "link"),
        button("Data", toggleData, "link"),
      ),
    );
  }
}
