"use strict";
// Names come from senders, so they reach the page only as text nodes and attribute values.

const ROWS_AT_A_TIME = 25;
const FILES_AT_A_TIME = 200;
const dialog = document.querySelector("dialog");

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function decode(base64) {
  return Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
}

async function unpack(section) {
  const json = new Blob([decode(section.dataset.grid)]).stream().pipeThrough(new DecompressionStream("gzip"));
  return { ...(await new Response(json).json()), digests: decode(section.dataset.digests) };
}

function checksumOf(grid, files, index) {
  const start = files.digestSize.slice(0, index).reduce((sum, size) => sum + size, files.firstDigest);
  const digest = grid.digests.subarray(start, start + files.digestSize[index]);
  return `${files.algorithm[index]}:${Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("")}`;
}

function describeFile(grid, { date, files }, index) {
  // The minutes are those of the feed's own wall clock, so the reader's time zone must not come into it.
  const time = new Date(Date.parse(date) + files.minute[index] * 60_000).toISOString().slice(0, 16).replace("T", " ");
  const facts = `${files.outcome[index]} ${time}, ${files.size[index].toLocaleString("en")} bytes`;
  const checksum = make("code", { className: "quiet" }, checksumOf(grid, files, index));
  return make("p", {}, make("code", {}, files.path[index]), make("span", { className: "quiet" }, facts), checksum);
}

function listFiles(grid, day, indexes) {
  const shown = indexes.slice(0, FILES_AT_A_TIME).map((index) => describeFile(grid, day, index));
  const rest = indexes.slice(FILES_AT_A_TIME);
  if (!rest.length) return shown;
  const more = make("button", { className: "more" }, `Show more of the other ${rest.length.toLocaleString("en")}`);
  more.onclick = () => more.replaceWith(...listFiles(grid, day, rest));
  return [...shown, more];
}

// With no place, it shows all of the date's files.
function showFiles(grid, day, title, notes, place) {
  const all = day.files ? [...day.files.place.keys()] : [];
  const indexes = all.filter((index) => place === undefined || day.files.place[index] === place);
  if (!day.files) notes.push(`This page has no room for these files. Run: stampsync log --date ${day.date}`);
  else if (!indexes.length) notes.push("The ledger has no file for this.");
  const paragraphs = notes.filter(Boolean).map((note) => make("p", {}, note));
  dialog.lastElementChild.replaceChildren(make("h2", {}, title), ...paragraphs, ...listFiles(grid, day, indexes));
  dialog.showModal();
}

function makeCell(grid, day, place) {
  const state = grid.states[day.states[place]];
  const title = `${grid.labels[place]}, ${day.date}: ${state.replace("_", " ")}`;
  const deadline = state === "day_off" ? "" : `Due by ${day.deadline}.`;
  const onclick = () => showFiles(grid, day, title, [deadline, day.reasons[place]], place);
  return make("td", {}, make("button", { className: `mark ${state}`, title, ariaLabel: title, onclick }));
}

function makeHeading(day, index) {
  const date = new Date(day.date);
  const month = date.toLocaleString("en", { month: "short", timeZone: "UTC" });
  return make("th", { scope: "col" }, `${index && date.getUTCDate() > 1 ? "" : `${month}\n`}${date.getUTCDate()}`);
}

function setUpGrid(section, grid) {
  const [table, search, more] = [".grid", "input", ".more"].map((selector) => section.querySelector(selector));
  const body = make("tbody");
  let waiting = [];

  function addRows() {
    for (const place of waiting.splice(0, ROWS_AT_A_TIME)) {
      const label = make("th", { scope: "row", title: grid.labels[place] }, grid.labels[place]);
      body.append(make("tr", {}, label, ...grid.days.map((day) => makeCell(grid, day, place))));
    }
    more.hidden = !waiting.length;
    more.textContent = `Show more of the other ${waiting.length.toLocaleString("en")}`;
  }

  function find() {
    waiting = grid.order.filter((place) => grid.labels[place].toLowerCase().includes(search.value.trim().toLowerCase()));
    body.replaceChildren();
    addRows();
  }

  table.append(make("thead", {}, make("tr", {}, make("td"), ...grid.days.map(makeHeading))), body);
  search.hidden = grid.labels.length <= ROWS_AT_A_TIME;
  search.oninput = find;
  more.onclick = addRows;
  find();
  table.parentElement.scrollLeft = table.scrollWidth; // The latest dates matter most.
}

for (const section of document.querySelectorAll("section")) {
  unpack(section).then((grid) => {
    for (const button of section.querySelectorAll("[data-day]")) {
      button.onclick = () => showFiles(grid, grid.days[button.dataset.day], button.title, []);
      button.disabled = false;
    }
    if (grid.labels.length) setUpGrid(section, grid);
  });
}
dialog.onclick = (event) => {
  const box = dialog.getBoundingClientRect();
  const isOutside = event.x < box.left || event.x > box.right || event.y < box.top || event.y > box.bottom;
  if (event.target === dialog && isOutside) dialog.close();
};
