// The settings and their dialog. Each is a string, named as its field is. An empty one leaves the choice to the server.

import { byId } from "./dom.js";
import { loadSettings, saveSettings } from "./store.js";

const dialog = byId("settings");
const fields = [...dialog.querySelectorAll("[name]")];

export const settings = loadSettings();

export function changeSetting(name, value) {
  Object.assign(settings, loadSettings(), { [name]: value }); // another tab may have changed others
  saveSettings(settings);
  applyTheme();
}

function applyTheme() {
  document.documentElement.dataset.theme = settings.theme ?? "";
}

export function showSettings(keyNotice = "") {
  for (const field of fields) field.value = settings[field.name] ?? "";
  byId("key-notice").textContent = keyNotice;
  if (!dialog.open) dialog.showModal();
}

export function askForKey() {
  showSettings(settings.key ? "The server does not take this key." : "This server needs an API key.");
  dialog.querySelector("[name=key]").focus();
}

dialog.addEventListener("input", ({ target: field }) => {
  if (field.validity.valid) changeSetting(field.name, field.name === "key" ? field.value.trim() : field.value);
});
byId("show-settings").addEventListener("click", () => showSettings());
applyTheme();
