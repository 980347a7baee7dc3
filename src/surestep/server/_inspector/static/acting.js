// Starts and stops runs, by the routes that any client of the server uses.

import { get, post, read } from "./api.js";
import { checkNow } from "./polling.js";

const STREAMING = {
  stream_mode: ["messages-tuple", "updates"],
  stream_subgraphs: true,
  stream_resumable: true,
  multitask_strategy: "reject",
  strict_resume: true,
};

export const schemasOf = (assistant) => get(`assistants/${encodeURIComponent(assistant)}/schemas`);

/** Return the path of a thread's runs. A thread's id may be any text. */
export const runsPath = (thread) => `threads/${encodeURIComponent(thread)}/runs`;

/** Return a thread's newest runs. */
export const runsOf = (thread) => get(runsPath(thread));
export const isActive = (run) => ["pending", "running"].includes(run.status);

export function start(thread, assistant, given) {
  return post(runsPath(thread), { ...STREAMING, assistant_id: assistant, ...given });
}

/**
 * Run as the last run was set up, except for what is `given`. `isStillWanted` is asked about the
 * thread as it is now, since somebody else may have moved it on from what the page shows.
 */
export async function run(view, given, isStillWanted = () => true) {
  const [thread, runs] = await Promise.all([read("thread", { thread: view.id }), runsOf(view.id)]);
  if (!isStillWanted(thread)) {
    await checkNow();
    throw new Error("The thread has changed since it was shown, so nothing was done. Look again.");
  }
  const last = runs[0]?.kwargs;
  const config = { recursion_limit: last?.config.recursion_limit };
  await start(view.id, view.assistant, { config, context: last?.context, ...given });
  await view.watch();
}

/** Return a test for `run`, which passes while the thread is as the page shows it now. */
export function isUnchanged(view) {
  const { revision } = view.thread;
  return (thread) => thread.revision === revision;
}

export async function stop(view) {
  for (const { run_id } of view.runs.filter(isActive)) {
    await post(`${runsPath(view.id)}/${run_id}/cancel?wait=1`).catch((error) => {
      if (error.status !== 404) throw error; // Otherwise it has just ended by itself.
    });
  }
  await checkNow();
}
