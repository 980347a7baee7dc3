// The tokens of a run, as they come.

import { isActive, runsOf } from "./acting.js";
import { request } from "./api.js";
import { fill, h } from "./dom.js";

const MAX_MESSAGES = 3; // Earlier ones are in the timeline by then.

export class Live {
  /** `onEnd` is called when the run's stream ends. */
  constructor(thread, onEnd) {
    Object.assign(this, { thread, onEnd, controller: null });
    this.element = h("div.live.conversation", { role: "log", "aria-label": "Tokens" });
  }

  async start() {
    if (this.controller) return;
    const controller = (this.controller = new AbortController());
    try {
      const run = (await runsOf(this.thread)).findLast(isActive);
      if (run) await this.follow(run, controller.signal);
      if (run && !controller.signal.aborted) this.onEnd();
    } catch {
      // The steps still arrive without it, and the view says so if the server has gone.
    }
    if (this.controller === controller) this.controller = null;
  }

  stop() {
    this.controller?.abort();
    this.controller = null;
    fill(this.element);
  }

  async follow(run, signal) {
    const path = `../threads/${encodeURIComponent(this.thread)}/runs/${run.run_id}/stream?stream_mode=messages-tuple`;
    const response = await request(path, { signal, headers: { "Last-Event-ID": "-1" } });
    const texts = new Map();
    fill(this.element);
    for await (const [name, data] of events(response)) {
      if (name.split("|")[0] !== "messages") continue;
      const [message, { langgraph_node }] = JSON.parse(data);
      if (!texts.has(message.id)) texts.set(message.id, this.addMessage(langgraph_node));
      texts.get(message.id).append(textOf(message));
    }
  }

  addMessage(node) {
    const text = h("span.text");
    this.element.append(
      h("div.message", {}, h("span.role.line", { title: node }, node), h("div.value", {}, text)),
    );
    if (this.element.children.length > MAX_MESSAGES) this.element.firstChild.remove();
    return text;
  }
}

function textOf({ content, tool_call_chunks, tool_calls }) {
  const blocks = Array.isArray(content) ? content : [content];
  const calls =
    tool_call_chunks ??
    tool_calls?.map(({ name, args }) => ({ name, args: JSON.stringify(args) })) ??
    [];
  const said = blocks.map((block) => (typeof block === "string" ? block : (block?.text ?? "")));
  return [...said, ...calls.map(({ name, args }) => `${name ? ` ${name} ` : ""}${args ?? ""}`)]
    .join("")
    .slice(0, 5000);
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
