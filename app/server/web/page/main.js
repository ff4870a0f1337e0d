// The page: the list of chats, the one that is open, and the replies that are running. The address names the open chat.

import { listModels, streamReply } from "./client.js";
import { byId, element, fromTemplate } from "./dom.js";
import { addChunk, newReply, replyView, updateReply } from "./reply.js";
import { askForKey, changeSetting, settings } from "./settings.js";
import { deleteChat, listChats, loadChat, newChat, saveChat } from "./store.js";

const UNAUTHORIZED = 401;
const NEAR_END = 48; // pixels. From further up, the reader is not dragged along by a reply
const TITLE_LENGTH = 80;

const [prompt, scroller, messages, models] = ["prompt", "scroller", "messages", "model"].map(byId);
const isTouch = matchMedia("(pointer: coarse)").matches;
const running = new Map(); // from a chat's id to {chat, stopper}. A reply goes on while another chat is open
let chat;

const titleOf = (of) => of.messages[0].content.trim().slice(0, TITLE_LENGTH);
const sentence = (message) => `${message[0].toUpperCase()}${message.slice(1)}.`;

// ---- Showing ----

function chatLink(listed) {
  const item = fromTemplate("chat-link");
  const [link, remove] = item.children;
  Object.assign(link, { href: `#${listed.id}`, textContent: titleOf(listed) });
  if (listed.id === chat.id) link.ariaCurrent = "page";
  remove.ariaLabel = `Delete “${titleOf(listed)}”`;
  remove.addEventListener("click", () => forget(listed));
  return item;
}

function showHistory() {
  byId("chats").replaceChildren(...listChats().map(chatLink));
}

/** On a phone, that would raise the keyboard over the reply. */
function focusPrompt() {
  if (!isTouch) prompt.focus();
}

function showControls() {
  const hadFocus = [byId("send"), byId("stop")].includes(document.activeElement);
  byId("send").hidden = running.has(chat.id);
  byId("stop").hidden = !running.has(chat.id);
  if (hadFocus) focusPrompt();
}

function showChat() {
  const views = chat.messages.map((message) =>
    message.role === "user"
      ? element("article", { className: "user", dir: "auto", ariaLabel: "You" }, [message.content])
      : replyView(message, running.has(chat.id) && message === chat.messages.at(-1), retry),
  );
  messages.replaceChildren(...views);
  scroller.scrollTop = scroller.scrollHeight;
  document.title = views.length ? `${titleOf(chat)} · Lockstep` : "Lockstep";
  showControls();
  showHistory();
}

function showProgress(of) {
  if (of !== chat) return;
  const follows = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_END;
  updateReply(messages.lastElementChild, chat.messages.at(-1), running.has(chat.id));
  if (follows) scroller.scrollTop = scroller.scrollHeight;
}

function fitPrompt() {
  prompt.style.height = "auto";
  prompt.style.height = `${prompt.scrollHeight}px`;
}

async function showModels() {
  try {
    const names = await listModels(settings.key);
    models.replaceChildren(...names.map((name) => new Option(name, name, false, name === settings.model)));
    byId("notice").textContent = "";
  } catch (error) {
    byId("notice").textContent =
      error.cause === UNAUTHORIZED ? "Give an API key in Settings." : sentence(error.message);
    return error;
  }
}

// ---- Chats ----

function openChat() {
  const id = location.hash.slice(1);
  chat = running.get(id)?.chat ?? loadChat(id) ?? newChat();
  showChat();
}

function keep(changed) {
  const full = "This chat could not be saved. The browser's storage is off or full; deleting old chats may help.";
  byId("notice").textContent = saveChat(changed) ? "" : full;
}

function forget(listed) {
  if (!confirm(`Delete “${titleOf(listed)}”?`)) return;
  running.get(listed.id)?.stopper.abort();
  running.delete(listed.id);
  deleteChat(listed.id);
  if (listed.id === chat.id) openChat();
  else showHistory();
  byId("new-chat").focus();
}

// ---- Replies ----

async function receive(asked, reply, signal) {
  const began = performance.now();
  let frame = 0;
  for await (const chunk of streamReply(reply.model, asked.messages.slice(0, -1), settings, signal)) {
    addChunk(reply, chunk, (performance.now() - began) / 1000);
    cancelAnimationFrame(frame);
    frame = requestAnimationFrame(() => showProgress(asked));
  }
}

async function ask() {
  const [asked, reply, stopper] = [chat, newReply(models.value), new AbortController()];
  asked.messages.push(reply);
  running.set(asked.id, { chat: asked, stopper });
  keep(asked);
  showChat();
  byId("status").textContent = "Waiting for the reply";
  try {
    await receive(asked, reply, stopper.signal);
  } catch (error) {
    if (!stopper.signal.aborted) reply.error = sentence(error.message);
    if (error.cause === UNAUTHORIZED) askForKey();
  }
  if (running.delete(asked.id)) keep(asked); // unless it was deleted meanwhile
  byId("status").textContent = reply.finish ? "The reply is complete" : "The reply stopped";
  showProgress(asked);
  showControls();
}

function send(event) {
  event.preventDefault();
  if (!prompt.value.trim() || running.has(chat.id)) return;
  if (!chat.messages.length) history.pushState(null, "", `#${chat.id}`);
  chat.messages.push({ role: "user", content: prompt.value });
  prompt.value = "";
  fitPrompt();
  ask();
}

function retry() {
  chat.messages.pop();
  focusPrompt();
  ask();
}

const stop = () => running.get(chat.id)?.stopper.abort();

// ---- Events ----

byId("composer").addEventListener("submit", send);
byId("stop").addEventListener("click", stop);
prompt.addEventListener("input", fitPrompt);
prompt.addEventListener("keydown", (event) => {
  const SAFARI_COMPOSING = 229;
  const isComposing = event.isComposing || event.keyCode === SAFARI_COMPOSING;
  if (event.key === "Enter" && !event.shiftKey && !isComposing && !isTouch) send(event);
});
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !document.querySelector("dialog[open], :popover-open")) stop();
});

byId("new-chat").addEventListener("click", () => {
  if (location.hash) history.pushState(null, "", location.pathname);
  openChat();
});
byId("history").addEventListener("click", ({ target }) => {
  if (!target.closest("a, #new-chat")) return;
  byId("history").togglePopover(false);
  if (target.closest("#new-chat")) focusPrompt();
});
addEventListener("hashchange", () => {
  openChat();
  focusPrompt();
});

models.addEventListener("change", () => changeSetting("model", models.value));
byId("settings").addEventListener("close", showModels);

// Another tab has changed what is kept.
addEventListener("storage", ({ key }) =>
  key?.endsWith(chat.id) && !running.has(chat.id) ? openChat() : showHistory(),
);
addEventListener("pagehide", () => {
  for (const each of running.values()) saveChat(each.chat);
});

openChat();
focusPrompt();
if ((await showModels())?.cause === UNAUTHORIZED) askForKey();
