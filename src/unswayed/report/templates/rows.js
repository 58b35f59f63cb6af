"use strict";
// Ids and names come from attackers, so they enter the page as text nodes only.
const PAGE = 50, NAMES_SHOWN = 6;
const PROOFS = { bound: "by a bound", solver: "by the solver", enumeration: "by enumeration" };
const byId = (id) => document.getElementById(id);
const { names, rows } = JSON.parse(byId("data").textContent);
let matches = rows, first = 0;

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function changes(verb, numbers) {
  if (!numbers.length) return "";
  const list = numbers.map((number) => names[number]).join(", ");
  if (numbers.length <= NAMES_SHOWN) return element("div", element("b", verb), " ", list);
  return element("details", element("summary", element("b", verb), ` ${numbers.length} features`), list);
}

function steps(numbers) {
  if (!numbers) return "";
  const list = element("ol", ...numbers.map((number) => element("li", names[number])));
  return element("details", element("summary", `in ${numbers.length} step${numbers.length > 1 ? "s" : ""}`), list);
}

function line([id, status, ...evidence]) {
  const cell = Array.isArray(evidence[0])
    ? element("td", changes("add", evidence[0]), changes("remove", evidence[1]), steps(evidence[2]))
    : element("td", PROOFS[evidence[0]] ?? evidence[0] ?? "");
  return element("tr", element("td", id), element("td", status.replace("_", " ")), cell);
}

function show(start) {
  first = start;
  const shown = matches.slice(first, first + PAGE);
  const [from, to, all] = [first + 1, first + shown.length, matches.length].map((n) => n.toLocaleString("en"));
  byId("rows").tBodies[0].replaceChildren(...shown.map(line));
  byId("place").textContent = shown.length ? `${from} to ${to} of ${all}` : "No row matches.";
  byId("previous").disabled = first === 0;
  byId("next").disabled = first + PAGE >= matches.length;
}

function filter() {
  const wanted = byId("status").value, text = byId("search").value.trim().toLowerCase();
  const hits = names.map((name) => name.toLowerCase().includes(text));
  const shows = (evidence) =>
    Array.isArray(evidence) ? evidence.some((number) => hits[number]) : evidence.toLowerCase().includes(text);
  matches = rows.filter(([id, status, ...evidence]) =>
    (!wanted || status === wanted) &&
    (id.toLowerCase().includes(text) || evidence.some(shows)));
  show(0);
}

byId("status").addEventListener("change", filter);
byId("search").addEventListener("input", filter);
byId("previous").addEventListener("click", () => show(first - PAGE));
byId("next").addEventListener("click", () => show(first + PAGE));
filter();
