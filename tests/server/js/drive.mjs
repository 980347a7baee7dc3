// Drives the server at $SERVER_URL with the real JS SDK and its React hook.
// TRACE=1 prints each request.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { Client } from "@langchain/langgraph-sdk";
import { useStream } from "@langchain/langgraph-sdk/react";
import React from "react";
import renderer from "react-test-renderer";

const apiUrl = process.env.SERVER_URL;
assert(apiUrl, "set SERVER_URL");
const client = new Client({ apiUrl, apiKey: null });

if (process.env.TRACE) {
  const real = globalThis.fetch;
  globalThis.fetch = (url, init) => {
    console.log("   ", init?.method ?? "GET", String(url).replace(apiUrl, ""), init?.body ?? "");
    return real(url, init);
  };
}
const complain = console.error;
console.error = (...args) => /react-test-renderer is deprecated/.test(args[0]) || complain(...args);

const newThread = async () => (await client.threads.create()).thread_id;
const human = (content) => ({ messages: [{ type: "human", content }] });
const data = (parts, event) => parts.filter((p) => p.event === event).map((p) => p.data);
const range = (n) => [...Array(n).keys()];
const said = (hook) => hook.now.messages.map((m) => m.text ?? m.content);

async function drain(stream) {
  const parts = [];
  for await (const part of stream) parts.push(part);
  return parts;
}

async function until(what, probe) {
  for (const deadline = Date.now() + 35000; !(await probe()); await sleep(25)) {
    assert(Date.now() < deadline, `timed out waiting for ${what}`);
  }
}

// Renders a hook without a browser. `.now` is what it last returned.
const mounted = [];
async function mount(useHook, options) {
  const hook = {};
  const Probe = () => {
    hook.now = useHook({ client, ...options });
    hook.now.messages; // useStream asks only for the modes behind what a render reads
    hook.now.values;
    return null;
  };
  const root = renderer.create(React.createElement(Probe));
  mounted.push(root);
  await until("the first render", () => hook.now);
  return hook;
}

const cases = {
  async "streams tokens"() {
    let created;
    const parts = await drain(
      client.runs.stream(await newThread(), "chat", {
        input: human("add 2 3"),
        streamMode: ["messages-tuple", "values"],
        onRunCreated: (run) => (created = run),
      }),
    );
    assert.equal(created.run_id, data(parts, "metadata")[0].run_id);
    const tokens = data(parts, "messages").filter(([m]) => m.type !== "tool" && m.content);
    assert.deepEqual(tokens.map(([m]) => m.content), ["sum", " is", " 5"]);
    assert.equal(data(parts, "values").at(-1).messages.at(-1).id, tokens[0][0].id);
  },

  async "interrupts and resumes"() {
    const id = await newThread();
    const parts = await drain(client.runs.stream(id, "review", { input: { log: [] } }));
    const [asked] = data(parts, "values").at(-1).__interrupt__;
    assert.deepEqual(asked.value, { question: "send?" });
    const out = await client.runs.wait(id, "review", { command: { resume: { [asked.id]: "yes" } } });
    assert.deepEqual(out, { log: ["drafted", "yes", "sent"] });
  },

  async "rejoins after an abort"() {
    const [id, abort, ticks] = [await newThread(), new AbortController(), []];
    let runId, lastEventId;
    for await (const part of client.runs.stream(id, "slow", {
      input: { tag: "a", ticks: 8 },
      streamMode: "custom",
      streamResumable: true,
      onDisconnect: "continue",
      signal: abort.signal,
      onRunCreated: (run) => (runId = run.run_id),
    })) {
      lastEventId = part.id;
      if (part.event === "custom" && ticks.push(part.data.tick) === 3) break;
    }
    abort.abort();
    await sleep(400);
    const rest = await drain(client.runs.joinStream(id, runId, { lastEventId }));
    assert.deepEqual([...ticks, ...data(rest, "custom").map((d) => d.tick)], range(8));
  },

  async "cancels a background run"() {
    const id = await newThread();
    const run = await client.runs.create(id, "slow", { input: { tag: "a", ticks: 100 } });
    await until("the start", async () => (await client.threads.getState(id)).values.log?.length);
    await client.runs.cancel(id, run.run_id, true);
    assert.equal((await client.runs.get(id, run.run_id)).status, "interrupted");
  },

  async "useStream chats, edits a message and offers both branches"() {
    const hook = await mount(useStream, { assistantId: "chat", fetchStateHistory: { limit: 50 } });
    const options = { streamMode: ["values"], streamSubgraphs: true, streamResumable: true };
    const send = async (text, more) => {
      await hook.now.submit(human(text), { ...options, ...more });
      await until(text, () => !hook.now.isLoading && said(hook).at(-1) === `you said ${text}`);
    };
    const about = (index) => hook.now.getMessagesMetadata(hook.now.messages[index], index);
    await send("one");
    await send("two");
    await send("three", { checkpoint: about(2).firstSeenState.parent_checkpoint });
    assert.deepEqual(said(hook), ["one", "you said one", "three", "you said three"]);
    assert.equal(about(2).branchOptions.length, 2);
  },

  async "useStream shows an interrupt after a reload, and resumes"() {
    const options = { assistantId: "review", threadId: await newThread() };
    const first = await mount(useStream, options);
    await first.now.submit({ log: [] });
    await until("the interrupt", () => first.now.interrupt && !first.now.isLoading);
    const second = await mount(useStream, options);
    await until("the stored interrupt", () => second.now.interrupt);
    assert.deepEqual(second.now.interrupt.value, { question: "send?" });
    await second.now.submit(undefined, { command: { resume: "yes" } });
    await until("the end", () => second.now.values.log?.join() === "drafted,yes,sent");
  },

  async "useStream joins a run that began elsewhere"() {
    const [threadId, ticks] = [await newThread(), []];
    const run = await client.runs.create(threadId, "slow", {
      input: { tag: "a", ticks: 8 },
      streamMode: ["values", "custom"],
      streamResumable: true,
    });
    await until("the start", async () => (await client.threads.getState(threadId)).values.log?.length);
    const onCustomEvent = (event) => ticks.push(event.tick);
    const hook = await mount(useStream, { assistantId: "slow", threadId, onCustomEvent });
    await hook.now.joinStream(run.run_id);
    await until("the end", () => hook.now.values.log?.at(-1) === "end a");
    assert.deepEqual(ticks, range(8));
  },
};

let failed = 0;
for (const [name, run] of Object.entries(cases)) {
  try {
    await Promise.race([run(), sleep(40000).then(() => assert.fail("timed out"))]);
    console.log(`ok    ${name}`);
  } catch (error) {
    failed += 1;
    console.log(`FAIL  ${name}: ${error.message}`);
  }
  for (const root of mounted.splice(0)) root.unmount();
}
console.log(`${Object.keys(cases).length - failed} passed, ${failed} failed`);
process.exit(failed ? 1 : 0);
