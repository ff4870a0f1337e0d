// Text enters the page only as text nodes. Nothing here parses HTML, and the server's policy forbids it.

export const byId = (id) => document.getElementById(id);

export const fromTemplate = (id) => byId(id).content.firstElementChild.cloneNode(true);

/** A child is a node or a string. They go in first, since under dir="auto" each would cost a search of the others. */
export function element(tag, properties = {}, children = []) {
  const made = document.createElement(tag);
  for (const child of children) made.append(child);
  return Object.assign(made, properties);
}

/** Leaves a text that has not changed alone, and with it the reader's selection. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** navigator.clipboard is absent from a page that comes from another machine without TLS, as on a phone. */
export function copyOnClick(button, getText) {
  button.addEventListener("click", () => {
    const source = element("textarea", { className: "unseen", value: getText(), readOnly: true });
    document.body.append(source);
    source.select();
    button.textContent = document.execCommand("copy") ? "Copied" : "Not copied";
    source.remove();
    button.focus();
    setTimeout(() => setText(button, "Copy"), 1500);
  });
  return button;
}
