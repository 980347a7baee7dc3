// The tokens of a run, as they come.

import { runsPath } from "./acting.js";
import { request } from "./api.js";
import { h, redraw } from "./dom.js";

const MAX_MESSAGES = 3; // Earlier ones are in the timeline by then.
const MAX_TEXT = 5000;

export class Live {
  messages = new Map();

  /** `onEnd` is called when a run's stream ends. */
  constructor(thread, onEnd) {
    Object.assign(this, { thread, onEnd });
  }

  /** Show the tokens of this run, or with no run, none. */
  async follow(run) {
    if (run?.run_id === this.runId) return;
    this.controller?.abort();
    Object.assign(this, { runId: run?.run_id, messages: new Map() });
    if (!run) return;
    const { signal } = (this.controller = new AbortController());
    const path = `../${runsPath(this.thread)}/${run.run_id}/stream?stream_mode=messages-tuple`;
    try {
      const response = await request(path, { signal, headers: { "Last-Event-ID": "-1" } });
      for await (const [name, data] of events(response)) {
        if (name.split("|")[0] === "messages") this.add(...JSON.parse(data));
      }
      this.onEnd();
    } catch {
      // The steps still arrive without tokens, and the next step makes another try.
      if (!signal.aborted) this.runId = undefined;
    }
  }

  add(message, { langgraph_node: node }) {
    const text = (this.messages.get(message.id)?.text ?? "") + textOf(message);
    this.messages.set(message.id, { node, text: text.slice(-MAX_TEXT) });
    if (this.messages.size > MAX_MESSAGES) this.messages.delete([...this.messages.keys()][0]);
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      redraw();
    });
  }

  render() {
    const message = ([id, { node, text }]) =>
      h(
        "div.message",
        { key: id },
        h("span.role.line", { title: node }, node),
        h("div.value", {}, h("span.text", {}, text)),
      );
    const log = h("div.conversation", {}, [...this.messages].map(message));
    return this.messages.size > 0 && h("div.live", { role: "log", "aria-label": "Tokens" }, log);
  }
}

function textOf({ content, tool_call_chunks, tool_calls }) {
  const blocks = Array.isArray(content) ? content : [content];
  const calls =
    tool_call_chunks ??
    tool_calls?.map(({ name, args }) => ({ name, args: JSON.stringify(args) })) ??
    [];
  const said = blocks.map((block) => (typeof block === "string" ? block : (block?.text ?? "")));
  return [
    ...said,
    ...calls.map(({ name, args }) => `${name ? ` ${name} ` : ""}${args ?? ""}`),
  ].join("");
}

/** Yield the name and data of each event. `EventSource` cannot send a header with a token. */
async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let chunk; !(chunk = await reader.read()).done;) {
    const frames = (unfinished + chunk.value).split("\n\n");
    unfinished = frames.pop();
    for (const frame of frames) {
      const found = frame.match(/^event: ([^\n]*)\ndata: ([^\n]*)/);
      if (found) yield found.slice(1);
    }
  }
}
