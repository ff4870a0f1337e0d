// The server's API. Paths are relative, so that the page also works behind a proxy, under a prefix.

const NUMBERS = ["temperature", "top_p", "top_k", "min_p", "repeat_penalty", "max_tokens"];

/** Throws the server's own message, with the response's status as its cause. */
async function call(path, key, options = {}) {
  const headers = { "Content-Type": "application/json" };
  if (key) headers.Authorization = `Bearer ${key}`;
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new Error("the server cannot be reached; check that it is running");
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => ({})); // a proxy's may be HTML
  throw new Error(body.error?.message ?? `the server answered with status ${response.status}`, {
    cause: response.status,
  });
}

export async function listModels(key) {
  const response = await call("v1/models", key);
  return (await response.json()).data.filter((model) => model.task === "generate").map((model) => model.id);
}

/** A seed has more bits than a JavaScript number, so it is written and read as digits. */
function requestBody(model, history, settings) {
  const messages = [{ role: "system", content: settings.system }, ...history]
    .filter((message) => message.content)
    .map(({ role, content }) => ({ role, content }));
  const body = { model, messages, stream: true, stream_options: { include_usage: true } };
  for (const name of NUMBERS) if (settings[name]) body[name] = Number(settings[name]);
  if (settings.reasoning_effort) body.reasoning_effort = settings.reasoning_effort;
  const text = JSON.stringify(body);
  return settings.seed ? `{"seed":${BigInt(settings.seed)},${text.slice(1)}` : text;
}

/** The data of each server-sent event, up to the one that ends the stream. */
async function* readEvents(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new Error("the connection closed before the reply ended");
    const lines = (unread + value).split("\n");
    unread = lines.pop();
    for (const line of lines) {
      if (line === "data: [DONE]") return;
      if (line.startsWith("data: ")) yield line.slice("data: ".length);
    }
  }
}

/** The chunks of a reply, each with its seed as a string. */
export async function* streamReply(model, history, settings, signal) {
  const body = requestBody(model, history, settings);
  const response = await call("v1/chat/completions", settings.key, { method: "POST", body, signal });
  for await (const data of readEvents(response)) {
    const chunk = JSON.parse(data);
    if (chunk.error) throw new Error(chunk.error.message);
    yield { ...chunk, seed: /"seed":(-?\d+)/.exec(data)?.[1] };
  }
}
