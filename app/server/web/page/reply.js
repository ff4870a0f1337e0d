// A reply: how its chunks add up, and how it is shown. Its times are in seconds from the request.

import { copyOnClick, element, fromTemplate, setText } from "./dom.js";
import { showMarkdown } from "./markdown.js";

const SHORTEST_TIMED = 0.05; // tokens that come within this of the first say little about the speed

export const newReply = (model) => ({ role: "assistant", content: "", reasoning: "", model });

export function addChunk(reply, chunk, seconds) {
  const { delta, finish_reason: finish } = chunk.choices[0] ?? {};
  reply.model = chunk.model;
  reply.seed = chunk.seed;
  reply.began ??= seconds;
  reply.ended = seconds;
  reply.content += delta?.content ?? "";
  reply.reasoning += delta?.reasoning_content ?? "";
  if (delta?.reasoning_content) reply.thought = seconds - reply.began;
  if (finish) reply.finish = finish;
  if (chunk.usage) reply.tokens = chunk.usage.completion_tokens;
}

function speedOf({ tokens, began, ended }) {
  return ended - began > SHORTEST_TIMED ? (tokens - 1) / (ended - began) : tokens / ended;
}

function factsOf(reply) {
  const facts = [
    !reply.finish && !reply.error && "Stopped",
    reply.finish === "length" && "Cut at the token limit",
    reply.tokens && `${reply.tokens} token${reply.tokens === 1 ? "" : "s"}`,
    reply.tokens && `${speedOf(reply).toFixed(1)} tok/s`,
    reply.seed && `seed ${reply.seed}`,
    reply.model,
  ];
  return facts.filter(Boolean).map((fact) => element("span", {}, [fact]));
}

export function updateReply(view, reply, isRunning) {
  const reasoning = view.querySelector(".reasoning");
  const thought = reply.thought >= 1 ? `Thought for ${Math.round(reply.thought)} s` : "Thought for a moment";
  view.ariaBusy = String(isRunning);
  reasoning.hidden = !reply.reasoning;
  setText(reasoning.firstElementChild, isRunning && !reply.content ? "Thinking…" : thought);
  showMarkdown(reasoning.lastElementChild, reply.reasoning ?? "");
  showMarkdown(view.querySelector(".answer"), reply.content);
  setText(view.querySelector(":scope > .error"), reply.error ?? "");
  view.querySelector(".copy").hidden = !reply.content;
  view.querySelector(".facts").replaceChildren(...(isRunning ? [] : factsOf(reply)));
}

export function replyView(reply, isRunning, onRetry) {
  const view = fromTemplate("reply");
  copyOnClick(view.querySelector(".copy"), () => reply.content);
  view.querySelector(".retry").addEventListener("click", onRetry);
  updateReply(view, reply, isRunning);
  return view;
}
