// Shows the excerpts of one step's values, and asks for more of them when they are opened.

import { isObject, read, readWhole } from "./api.js";
import { Component, counted, h } from "./dom.js";
import { button, field, Loaded } from "./widgets.js";

const NOUNS = { list: "item", dict: "key", conversation: "message" };
const LONG_TEXT = 300;

/** Show all of a value that the page has, and is no excerpt. */
export function wholeValue(value) {
  if (typeof value === "string" && value) return h("span.text", {}, value);
  const entries = isObject(value) || Array.isArray(value) ? Object.entries(value) : [];
  if (!entries.length) return h("code.literal", {}, JSON.stringify(value));
  return entries.map(([key, item]) => field(key, wholeValue(item)));
}

export class Values {
  /** `edit`, if given, is called with the path of a key or a message that is to be edited. */
  constructor(place, edit = null) {
    Object.assign(this, { place, edit });
  }

  more({ path }, options = {}) {
    return read("value", { ...this.place, path: JSON.stringify(path), ...options });
  }

  show(excerpt) {
    // What has been opened or loaded stays, unless another value takes its place.
    const props = {
      values: this,
      excerpt,
      key: `${excerpt.size} ${excerpt.preview ?? excerpt.text}`,
    };
    switch (excerpt.kind) {
      case "literal":
        return h("code.literal", {}, excerpt.text);
      case "text":
        return excerpt.size ? h(Text, props) : h("code.hint", {}, '""');
      case "message":
        return h(Message, { values: this, message: excerpt });
      default:
        if (!excerpt.size) return h("code.hint", {}, excerpt.preview);
        return h(
          excerpt.kind === "conversation" && excerpt.items ? Conversation : Container,
          props,
        );
    }
  }

  state(excerpt) {
    return h(Fields, { values: this, excerpt, isState: true });
  }

  /** Buttons that copy or save all of a value, of which the page may show only a part. */
  takeButtons({ kind, path }) {
    const isText = kind === "text";
    const whole = async () => {
      const json = await readWhole(this.place, path);
      return isText ? JSON.parse(json) : json;
    };
    const save = async () => {
      const href = URL.createObjectURL(new Blob([await whole()]));
      const download = `${path.findLast((key) => typeof key === "string")}.${isText ? "txt" : "json"}`;
      Object.assign(document.createElement("a"), { href, download }).click();
      URL.revokeObjectURL(href);
    };
    // A browser has a clipboard only for a page on localhost or HTTPS.
    return [navigator.clipboard && h(Copy, { whole }), button("Save", save, "link")];
  }
}

class Copy extends Component {
  render({ whole }, { isCopied }) {
    const copy = async () => {
      await navigator.clipboard.writeText(await whole());
      this.setState({ isCopied: true });
    };
    const onBlur = () => this.setState({ isCopied: false });
    return button(isCopied ? "Copied" : "Copy", copy, "link", { onBlur });
  }
}

/** A value that is loaded a stretch at a time. */
class Stretches extends Component {
  state = { loaded: [] };

  get stretches() {
    return [this.props.excerpt, ...this.state.loaded];
  }

  loadButton(label, options) {
    const load = async () => {
      const stretch = await this.props.values.more(this.props.excerpt, options);
      this.setState({ loaded: [...this.state.loaded, stretch] });
    };
    return button(label, load, "link");
  }

  moreButton(noun) {
    const { end, size } = this.stretches.at(-1);
    const label = `Show more (${counted(size - end, noun)} left)`;
    return end < size && this.loadButton(label, { edge: end, raw: true });
  }
}

class Text extends Stretches {
  render({ values, excerpt }) {
    const buttons = [this.moreButton("character"), values.takeButtons(excerpt)];
    return [
      h("span.text", {}, this.stretches.map(({ text }) => text).join("")),
      excerpt.size > LONG_TEXT && h("div.more", {}, buttons),
    ];
  }
}

/** The items of a list or a dict. `only`, if given, has the keys to show. */
class Fields extends Stretches {
  render({ values, only, isState }) {
    function row([key, value]) {
      const isChat = value.kind === "conversation" && value.items;
      const edit = () => values.edit(["state", key]);
      const buttons = [
        values.edit && button("Edit", edit, "link", { "aria-label": `Edit ${key}` }),
        value.kind in NOUNS && values.takeButtons(value),
      ];
      return h(
        `div.field.${isChat ? "stacked" : ""}`,
        { key },
        h("span.key", {}, key),
        h("div.value", {}, values.show(value)),
        isState && h("span.aside", {}, buttons),
      );
    }
    const items = this.stretches.flatMap((stretch) => stretch.items);
    return [items.filter(([key]) => only?.includes(key) ?? true).map(row), this.moreButton("item")];
  }
}

class Container extends Component {
  state = { wasOpened: Boolean(this.props.excerpt.items) };

  render({ values, excerpt }, { wasOpened }) {
    const { kind, items, only, preview, size } = excerpt;
    const show = (opened) =>
      ["list", "dict"].includes(opened.kind)
        ? h(Fields, { values, excerpt: opened, only })
        : values.show(opened);
    const summary = h(
      "summary",
      {},
      h("code.line.preview", {}, preview),
      h("span.hint.size", {}, counted(only?.length ?? size, NOUNS[kind])),
    );
    const body = items ? show(excerpt) : h(Loaded, { load: () => values.more(excerpt), show });
    const onToggle = () => wasOpened || this.setState({ wasOpened: true });
    return h(
      "details",
      { open: Boolean(items), onToggle },
      summary,
      h("div.nested", {}, wasOpened && body),
    );
  }
}

/** It is shown from its end. A tool's result stands with its call, if both are loaded. */
class Conversation extends Stretches {
  render({ values }) {
    const { start } = this.stretches.at(-1);
    const items = this.stretches.toReversed().flatMap((stretch) => stretch.items);
    const hasCall = (item) =>
      item.answers?.place?.[0] >= start && items[item.answers.place[0] - start].calls;
    const results = Map.groupBy(items.filter(hasCall), (item) => item.answers.place[0]);
    const show = (item, index) => {
      const key = start + index;
      if (item.kind !== "message") return h("div", { key }, values.show(item));
      return (
        !hasCall(item) && h(Message, { key, values, message: item, results: results.get(key) })
      );
    };
    return h(
      "div.conversation",
      {},
      start > 0 && this.loadButton(`Show earlier (${counted(start, "message")})`, { edge: start }),
      items.map(show),
    );
  }
}

class Message extends Component {
  render({ values, message, results = [], isUnderCall }, { showsData }) {
    const call = ({ name, args }, position) =>
      h(
        "div.call",
        {},
        h("div.heading", {}, h("code", {}, name), h("div.value", {}, values.show(args))),
        results
          .filter((result) => result.answers.place[1] === position)
          .map((result) => h(Message, { values, message: result, isUnderCall: true })),
      );
    const about = !isUnderCall && (message.answers?.preview ?? message.name);
    const data = {
      load: () => values.more(message, { raw: true }),
      show: (excerpt) => h(Fields, { values, excerpt }),
    };
    const canEdit = values.edit && message.path.length === 3;
    return h(
      `div.message.${message.failed ? "failed" : message.role === "human" ? "human" : ""}`,
      {},
      h("span.role.line", {}, message.failed ? "error" : isUnderCall ? "result" : message.role),
      h(
        "div.value",
        {},
        about && h("code.line.hint", {}, about),
        message.parts.map((part) => h("div", {}, values.show(part))),
        message.calls.map(call),
        showsData && h("div.nested", {}, h(Loaded, data)),
      ),
      h(
        "span.aside",
        {},
        canEdit && button("Edit", () => values.edit(message.path), "link"),
        button("Data", () => this.setState({ showsData: !showsData }), "link"),
      ),
    );
  }
}
