// A block of code, with its comments, strings, numbers and keywords coloured. One rough lexer serves every language.

import { copyOnClick, element } from "./dom.js";

const KEYWORDS = new Set(
  `and as async await break case catch class const continue def default defer do done elif else end enum esac except
  export extends false fi finally fn for from func function if impl import in interface is lambda let match mut new nil
  none not null or package private pub public raise return select static struct switch then this throw trait true try
  type typedef use var void where while with yield`.split(/\s+/),
);

const SLASHES = /\/\/.*|\/\*[\s\S]*?(?:\*\/|$)/;
const HASH = /(?<!\S)#.*/;
const DASHES = /--.*/;
const COMMENTS = [
  [SLASHES, "c c++ cpp cs csharp cuda go java javascript js json jsx kotlin php rs rust swift ts tsx typescript"],
  [HASH, "bash cmake dockerfile make perl py python r rb ruby sh shell toml yaml yml zsh"],
  [DASHES, "haskell lua sql"],
];
const STRING = /"""[\s\S]*?(?:"""|$)|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n]){0,200}'/;

function highlight(text, language) {
  const [comment] = COMMENTS.find(([, names]) => names.split(" ").includes(language)) ?? [];
  if (!comment) return [text];
  const lexer = new RegExp(`(?<comment>${comment.source})|(?<string>${STRING.source})|(?<number>\\d[\\w.]*)|\\w+`, "g");
  const parts = [];
  let end = 0;
  for (const { 0: token, index, groups } of text.matchAll(lexer)) {
    const isKeyword = KEYWORDS.has(token.toLowerCase());
    const className = isKeyword ? "keyword" : Object.keys(groups).find((kind) => groups[kind]);
    if (!className) continue;
    parts.push(text.slice(end, index), element("span", { className }, [token]));
    end = index + token.length;
  }
  return [...parts, text.slice(end)];
}

export function codeBlock(text, language) {
  const copy = copyOnClick(element("button", { type: "button" }, ["Copy"]), () => text);
  return element("figure", { className: "code" }, [
    element("figcaption", {}, [element("span", {}, [language]), copy]),
    element("pre", { tabIndex: 0 }, [element("code", {}, highlight(text, language.toLowerCase()))]),
  ]);
}
