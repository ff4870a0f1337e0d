// Markdown's blocks, as models write them: GitHub's dialect, with a looser rule for nesting lists. A newline breaks the
// line, and a fence that is still open is code.
//
// A reader takes the lines and the place of one. If its kind of block starts there, it returns where the block ends and
// a function that builds it. So while a reply streams in, only the blocks that have changed are built again.

import { codeBlock } from "./code.js";
import { element } from "./dom.js";
import { inline } from "./inline.js";

const MAX_DEPTH = 12; // of lists and quotes. Deeper ones stay text
const FENCE = /^(\s*)(`{3,}(?![^`]*`)|~{3,})\s*(\S*)/;
const HEADING = /^ {0,3}(#{1,6})\s+(\S.*)/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^(\s*)(?:[-*+]|(\d{1,9})[.)])\s(?=\s*\S)/;

const isBlank = (line) => !line.trim();
const indentOf = (line) => line.length - line.trimStart().length;
const dedent = (line, most) => line.slice(Math.min(most, indentOf(line)));
const startsBlock = (line) => [FENCE, HEADING, RULE, QUOTE, ITEM].some((pattern) => pattern.test(line));

/** The first place from `start` on whose line fails the test, or the end. */
function skip(lines, start, test) {
  let end = start;
  while (end < lines.length && test(lines[end], end)) end++;
  return end;
}

function readFence(lines, start) {
  const [, indent, fence, language] = FENCE.exec(lines[start]) ?? [];
  if (!fence) return null;
  const closes = (line) => line.trim().startsWith(fence) && !line.trim().replaceAll(fence[0], "");
  const end = skip(lines, start + 1, (line) => !closes(line));
  const code = lines.slice(start + 1, end).map((line) => dedent(line, indent.length));
  return { end: end + 1, build: () => codeBlock(code.join("\n"), language) };
}

function readHeading(lines, start) {
  const [, level, text] = HEADING.exec(lines[start]) ?? [];
  return level && { end: start + 1, build: () => element(`h${level.length}`, { dir: "auto" }, inline(text)) };
}

function readRule(lines, start) {
  return RULE.test(lines[start]) && { end: start + 1, build: () => element("hr") };
}

function readQuote(lines, start, depth) {
  const end = skip(lines, start, (line) => QUOTE.test(line));
  const inner = lines.slice(start, end).map((line) => line.replace(QUOTE, ""));
  return end > start && { end, build: () => element("blockquote", {}, buildBlocks(inner, depth + 1)) };
}

/** An item has the lines that are indented further than its marker, however little. */
function readList(lines, start, depth) {
  const first = ITEM.exec(lines[start]);
  if (!first) return null;
  const items = [];
  let end = start;
  while (end < lines.length && !RULE.test(lines[end])) {
    const [marker, indent, number] = ITEM.exec(lines[end]) ?? [];
    if (!marker || !number !== !first[2]) break;
    const next = skip(lines, end + 1, (line) => isBlank(line) || line[0] === "\t" || indentOf(line) > indent.length);
    const rest = lines.slice(end + 1, next).map((line) => dedent(line, line[0] === "\t" ? 1 : marker.length));
    items.push([lines[end].slice(marker.length), ...rest]);
    end = next;
  }
  const [tag, properties] = first[2] ? ["ol", { start: Number(first[2]) }] : ["ul", {}];
  const buildItem = (item) => element("li", {}, buildBlocks(item, depth + 1));
  return { end, build: () => element(tag, properties, items.map(buildItem)) };
}

function cellsOf(line) {
  const inner = line.trim().replace(/^\||(?<!\\)\|$/g, "");
  return inner.split(/(?<!\\)\|/).map((cell) => cell.trim().replaceAll("\\|", "|"));
}

function startsTable(lines, start) {
  const rule = lines[start + 1] ?? "";
  return lines[start].includes("|") && rule.includes("|") && cellsOf(rule).every((cell) => /^:?-+:?$/.test(cell));
}

function readTable(lines, start) {
  if (!startsTable(lines, start)) return null;
  const end = skip(lines, start + 2, (line) => line.includes("|"));
  const sides = cellsOf(lines[start + 1]).map((cell) =>
    !cell.endsWith(":") ? "" : cell[0] === ":" ? "center" : "end",
  );
  const buildRow = (tag) => (line) => {
    const cells = cellsOf(line).map((cell, i) => element(tag, { className: sides[i] ?? "" }, inline(cell)));
    return element("tr", {}, cells);
  };
  const build = () => {
    const head = element("thead", {}, [buildRow("th")(lines[start])]);
    const body = element("tbody", {}, lines.slice(start + 2, end).map(buildRow("td")));
    return element("div", { className: "table", tabIndex: 0 }, [element("table", {}, [head, body])]);
  };
  return { end, build };
}

/** It takes any line. TeX between $$ or \[ and \] may have lines that would otherwise start a list. */
function readParagraph(lines, start) {
  let isInMath = false;
  const end = skip(lines, start, (line, at) => {
    const goesOn = at === start || (!isBlank(line) && (isInMath || !(startsBlock(line) || startsTable(lines, at))));
    if (/^(\$\$|\\\[|\\\])$/.test(line.trim())) isInMath = !isInMath;
    return goesOn;
  });
  return { end, build: () => element("p", { dir: "auto" }, inline(lines.slice(start, end).join("\n"))) };
}

const READERS = [readFence, readHeading, readRule, readQuote, readList, readTable, readParagraph];

function readBlocks(lines, depth) {
  const blocks = [];
  for (let start = skip(lines, 0, isBlank); start < lines.length; start = skip(lines, blocks.at(-1).end, isBlank)) {
    let block;
    for (const read of depth < MAX_DEPTH ? READERS : [readParagraph]) block ||= read(lines, start, depth);
    blocks.push({ ...block, source: lines.slice(start, block.end).join("\n") });
  }
  return blocks;
}

const buildBlocks = (lines, depth) => readBlocks(lines, depth).map((block) => block.build());

const sources = new WeakMap(); // of the blocks that are shown

/** Makes the container show this text. It keeps the blocks that are already right. */
export function showMarkdown(container, text) {
  const shown = [...container.children];
  const blocks = readBlocks(text.split(/\r?\n/), 0);
  for (const [i, block] of blocks.entries()) {
    if (sources.get(shown[i]) === block.source) continue;
    const node = block.build();
    sources.set(node, block.source);
    if (shown[i]) shown[i].replaceWith(node);
    else container.append(node);
  }
  for (const extra of shown.slice(blocks.length)) extra.remove();
}
