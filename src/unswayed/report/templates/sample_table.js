"use strict";
// Fill, filter and page through the table of samples on an audit's page.
//
// The page holds its data as {names, rows}. Each row is [id, status, ...evidence], and its evidence is
//   - for a witness under a discrete threat: the added features, the removed features and, if there
//     are any, the new values and the steps. Each is a list of indices into `names`;
//   - otherwise one string, which is a key of PROOFS or is shown as it is; or nothing.
//
// Ids and names come from attackers, so they enter the page as text nodes only.

const PAGE_SIZE = 50;
const MAX_NAMES_SHOWN = 6;
const PROOFS = { bound: "by a bound", solver: "by the solver", enumeration: "by trying every allowed change" };
// The other statuses are shown under their own names.
const STATUS_LABELS = { false_alarm: "false positive" };

const byId = (id) => document.getElementById(id);
const { names, rows } = JSON.parse(byId("data").textContent);
let matchingRows = rows;
let firstShown = 0;

function createElement(tag, ...children) {
  const element = document.createElement(tag);
  element.append(...children);
  return element;
}

// List the features that a witness adds, removes or sets. A long list is folded away.
function renderChanges(verb, indices) {
  if (!indices?.length) return "";
  const list = indices.map((index) => names[index]).join(", ");
  const title = createElement("b", verb);
  if (indices.length <= MAX_NAMES_SHOWN) return createElement("div", title, " ", list);
  return createElement("details", createElement("summary", title, ` ${indices.length} features`), list);
}

function renderSteps(indices) {
  if (!indices) return "";
  const title = `in ${indices.length} step${indices.length > 1 ? "s" : ""}`;
  const list = createElement("ol", ...indices.map((index) => createElement("li", names[index])));
  return createElement("details", createElement("summary", title), list);
}

function renderEvidence(evidence) {
  if (Array.isArray(evidence[0])) {
    const [added, removed, values, steps] = evidence;
    const changes = [renderChanges("add", added), renderChanges("remove", removed), renderChanges("set", values)];
    return createElement("td", ...changes, renderSteps(steps));
  }
  const [text = ""] = evidence;
  return createElement("td", PROOFS[text] ?? text);
}

function renderRow([id, status, ...evidence]) {
  const label = STATUS_LABELS[status] ?? status;
  return createElement("tr", createElement("td", id), createElement("td", label), renderEvidence(evidence));
}

function showPage(start) {
  firstShown = start;
  const shown = matchingRows.slice(start, start + PAGE_SIZE);
  const format = (number) => number.toLocaleString("en");
  byId("rows").tBodies[0].replaceChildren(...shown.map(renderRow));
  byId("position").textContent = shown.length
    ? `${format(start + 1)} to ${format(start + shown.length)} of ${format(matchingRows.length)}`
    : "No sample matches.";
  byId("previous").disabled = start === 0;
  byId("next").disabled = start + PAGE_SIZE >= matchingRows.length;
}

function applyFilters() {
  const wantedStatus = byId("status").value;
  const query = byId("search").value.trim().toLowerCase();
  const textMatches = (text) => text.toLowerCase().includes(query);
  // Search each name once, however many witnesses use it.
  const nameMatches = names.map(textMatches);
  const evidenceMatches = (item) =>
    Array.isArray(item) ? item.some((index) => nameMatches[index]) : textMatches(item);
  matchingRows = rows.filter(([id, status, ...evidence]) =>
    (!wantedStatus || status === wantedStatus) && (textMatches(id) || evidence.some(evidenceMatches)));
  showPage(0);
}

byId("status").addEventListener("change", applyFilters);
byId("search").addEventListener("input", applyFilters);
byId("previous").addEventListener("click", () => showPage(firstShown - PAGE_SIZE));
byId("next").addEventListener("click", () => showPage(firstShown + PAGE_SIZE));
applyFilters();
