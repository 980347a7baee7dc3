// A chat on @langchain/react. Its address names the server, the graph and the thread.
import { useMessages, useStream } from "@langchain/react";
import { useState } from "react";
import { createRoot } from "react-dom/client";

const query = new URLSearchParams(location.search);

function Subagent({ stream, subagent }) {
  const said = useMessages(stream, subagent).map((message) => message.text);
  return <p className="subagent">{subagent.status}: {said.filter(Boolean).join(" / ")}</p>;
}

function Chat() {
  const [threadId, setThreadId] = useState(query.get("thread"));
  const [text, setText] = useState("");
  const stream = useStream({
    apiUrl: query.get("server"),
    assistantId: query.get("graph"),
    threadId,
    onThreadId(id) {
      query.set("thread", id);
      history.replaceState(null, "", `?${query}`);
      setThreadId(id);
    },
  });
  const input = { messages: [{ type: "human", content: text }] };

  // Replaces the last turn, by forking from the checkpoint before its input.
  async function edit() {
    const states = await stream.client.threads.getHistory(threadId, { limit: 50 });
    const turn = states.find((state) => state.metadata.source === "input");
    stream.submit(input, { forkFrom: turn.parent_checkpoint.checkpoint_id });
  }

  return (
    <>
      <p id="status">{stream.error ? `${stream.error}` : stream.isLoading ? "busy" : "idle"}</p>
      {stream.messages.filter((message) => message.text).map((message) => (
        <p className="message" key={message.id}>{message.text}</p>
      ))}
      {stream.toolCalls.map((call) => (
        <p className="tool" key={call.callId}>{call.name} {call.status}: {call.output}</p>
      ))}
      {[...stream.subagents.values()].map((subagent) => (
        <Subagent key={subagent.id} stream={stream} subagent={subagent} />
      ))}
      {stream.interrupts.map(({ id, value }) => <p className="question" key={id}>{value}</p>)}
      <input value={text} onChange={(event) => setText(event.target.value)} />
      <button onClick={() => stream.submit(input)}>Send</button>
      <button onClick={edit}>Edit</button>
      <button onClick={() => stream.respond(text, { interruptId: stream.interrupt.id })}>Answer</button>
      <button onClick={() => stream.stop()}>Stop</button>
    </>
  );
}

createRoot(document.querySelector("main")).render(<Chat />);
