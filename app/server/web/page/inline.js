// Markdown within a block: code, links and emphasis. HTML stays text, and an image is only a link, so that a reply can
// neither run a script nor make a request. Each pattern is bounded, which keeps the time linear in the text.

import { element } from "./dom.js";

const MAX_OPEN = 16; // marks of emphasis
const LABEL = /(?:[^[\]\n]|\[[^[\]\n]{0,100}\]){0,500}/.source;
const TARGET = /(?:https?:\/\/|mailto:)(?:[^\s()<>]|\([^\s()<>]{0,200}\)){1,2000}/.source;
const TOKEN = [
  /(?<math>\\\([\s\S]{1,500}?\\\)|\\\[[\s\S]{1,1000}?\\\]|\$\$[\s\S]{1,1000}?\$\$)/.source,
  /\\(?<escaped>[!-/:-@[-`{-~])/.source,
  /(?<ticks>`+)/.source,
  `!?\\[(?<label>${LABEL})\\]\\((?<target>${TARGET})(?: "[^"\\n]{0,200}")?\\)`,
  `<(?<bracketed>${TARGET})>`,
  `\\b(?<bare>${TARGET})(?<![.,:;!?'"*_~\`\\]])`,
  /(?<marks>\*+|_+|~+)/.source,
].join("|");

const link = (href, children) =>
  element("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, children);

const isSpace = (character) => !character || /\s/.test(character);
const isWord = (character) => /[\p{L}\p{N}]/u.test(character ?? "");
const isAlphanumeric = (character) => /[a-z\d]/i.test(character ?? "");

/** Whether a run of marks may open or close emphasis. Those of snake_case, 2*3*4 and ~5 do neither. */
function sidesOf(marks, before, after) {
  const isWithinWord = isAlphanumeric(before) && isAlphanumeric(after);
  if (marks.length > 3 || (marks[0] === "~" && marks.length !== 2) || (marks === "*" && isWithinWord)) return {};
  return {
    opens: !isSpace(after) && !(marks[0] === "_" && isWord(before)),
    closes: !isSpace(before) && !(marks[0] === "_" && isWord(after)),
  };
}

/** Marks go into `out` as text, and `open` has their places. Those that find a partner are taken out again. */
function addMarks(out, open, marks, { opens, closes }) {
  let left = marks;
  while (closes && left) {
    const partner = open.findLastIndex((place) => out[place][0] === marks[0]);
    if (partner < 0) break;
    const place = open[partner];
    const count = Math.min(2, left.length, out[place].length);
    out.push(element(marks[0] === "~" ? "del" : count === 2 ? "strong" : "em", {}, out.splice(place + 1)));
    out[place] = out[place].slice(count);
    open.length = out[place] ? partner + 1 : partner;
    left = left.slice(count);
  }
  if (left && opens && open.length < MAX_OPEN) open.push(out.length);
  out.push(left);
}

/** Where the next run of exactly these backticks starts, or -1. `unmatched` remembers the runs that have none. */
function findTicks(text, ticks, from, unmatched) {
  if (unmatched.has(ticks)) return -1;
  const runs = /`+/g;
  runs.lastIndex = from;
  for (const run of text.matchAll(runs)) if (run[0] === ticks) return run.index;
  unmatched.add(ticks);
  return -1;
}

/** The nodes and strings of a text. */
export function inline(text, isInLink = false) {
  const lexer = new RegExp(TOKEN, "gi");
  const out = [];
  const open = [];
  const unmatched = new Set();
  let end = 0;
  for (let found = lexer.exec(text); found; found = lexer.exec(text)) {
    const { math, escaped, ticks, label, target, bracketed, bare, marks } = found.groups;
    const href = target ?? bracketed ?? bare;
    out.push(text.slice(end, found.index));
    const closing = ticks ? findTicks(text, ticks, lexer.lastIndex, unmatched) : -1;
    if (closing >= 0) {
      out.push(element("code", {}, [text.slice(lexer.lastIndex, closing).replace(/^ (.+) $/s, "$1")]));
      lexer.lastIndex = closing + ticks.length;
    } else if (href && !isInLink) {
      out.push(link(href, label ? inline(label, true) : [href]));
    } else if (marks) {
      addMarks(out, open, marks, sidesOf(marks, text[found.index - 1], text[lexer.lastIndex]));
    } else {
      out.push(math ? element("span", { className: "math" }, [math]) : (escaped ?? found[0]));
    }
    end = lexer.lastIndex;
  }
  return [...out, text.slice(end)].filter(Boolean);
}
