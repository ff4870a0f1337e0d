// What the browser keeps. Each chat has a key of its own, so that two tabs do not overwrite each other's.
//
// A chat is {id, updated, messages}. A message has a role and content, and a reply has more: see reply.js.

const SETTINGS = "lockstep.settings";
const CHAT = "lockstep.chat.";

/** Storage may be turned off, and another program that used this port may have left anything in it. */
function attempt(action, otherwise) {
  try {
    return action() ?? otherwise;
  } catch {
    return otherwise;
  }
}

const read = (key) => attempt(() => JSON.parse(localStorage.getItem(key)), null);

/** False if the browser has no room, or keeps nothing. */
const write = (key, value) => attempt(() => localStorage.setItem(key, JSON.stringify(value)) ?? true, false);

export const loadSettings = () => ({ ...read(SETTINGS) });
export const saveSettings = (settings) => write(SETTINGS, settings);

export const newChat = () => ({ id: Date.now().toString(36) + Math.random().toString(36).slice(2, 6), messages: [] });

export function loadChat(id) {
  const chat = read(CHAT + id);
  const isWhole = Array.isArray(chat?.messages) && chat.messages.every((each) => typeof each?.content === "string");
  return isWhole && chat.messages.length ? { ...chat, id } : null;
}

export const saveChat = (chat) => write(CHAT + chat.id, { ...chat, updated: Date.now() });
export const deleteChat = (id) => attempt(() => localStorage.removeItem(CHAT + id));

/** The newest first. */
export function listChats() {
  return attempt(() => Object.keys(localStorage), [])
    .filter((key) => key.startsWith(CHAT))
    .map((key) => loadChat(key.slice(CHAT.length)))
    .filter(Boolean)
    .sort((a, b) => b.updated - a.updated);
}
