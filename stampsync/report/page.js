"use strict";
// Names come from senders, so they reach the page only as text nodes and attribute values.

const ROWS_AT_A_TIME = 25;
const ITEMS_AT_A_TIME = 200;
const AMISS = ["missing", "rejected", "unknown", "late", "excused"];
const dialog = document.querySelector("dialog");

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function decode(base64) {
  return Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
}

async function unpack(feed) {
  const json = new Blob([decode(feed.dataset.grid)]).stream().pipeThrough(new DecompressionStream("gzip"));
  return { ...(await new Response(json).json()), digests: decode(feed.dataset.digests) };
}

function checksumOf(grid, files, index) {
  const start = files.digestSize.slice(0, index).reduce((sum, size) => sum + size, files.firstDigest);
  const digest = grid.digests.subarray(start, start + files.digestSize[index]);
  return `${files.algorithm[index]}:${Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("")}`;
}

function tellTime(day, minute) {
  // The minutes are those of the feed's own wall clock, so the reader's time zone must not come into it.
  return new Date(Date.parse(day.date) + minute * 60_000).toISOString().slice(0, 16).replace("T", " ");
}

function quiet(text) {
  return make("span", { className: "quiet" }, text);
}

function describeFile(grid, day, index) {
  const { files } = day;
  const [source, destination] = grid.roots[files.route[index]];
  const came = files.came[index] === null ? "" : `came ${tellTime(day, files.came[index])}`;
  const moved = `${files.outcome[index]} ${tellTime(day, files.moved[index])}`;
  return make(
    "p",
    {},
    make("code", {}, files.path[index] ? `${destination}/${files.path[index]}` : "No copy was kept."),
    make("span", {}, came),
    make("span", {}, `${moved}, ${files.size[index].toLocaleString("en")} bytes`),
    make("code", { className: "quiet" }, came && `from ${source}/${files.source[index]}`),
    make("code", { className: "quiet" }, checksumOf(grid, files, index)),
  );
}

function explain(day, place) {
  const commands = (day.commands?.[place] ?? []).map((line) => make("code", { className: "command" }, line));
  return [quiet(day.reasons[place] ?? ""), ...commands];
}

function listSome(items, describe) {
  const shown = items.slice(0, ITEMS_AT_A_TIME).map(describe);
  const rest = items.slice(ITEMS_AT_A_TIME);
  if (!rest.length) return shown;
  const more = make("button", { className: "more" }, `Show more of the other ${rest.length.toLocaleString("en")}`);
  more.onclick = () => more.replaceWith(...listSome(rest, describe));
  return [...shown, more];
}

function listFiles(grid, day, isWanted) {
  if (!day.files) return [make("p", {}, `This page has no room for these files. Run: stampsync log --date ${day.date}`)];
  const indexes = [...day.files.place.keys()].filter((index) => isWanted(day.files.place[index]));
  if (!indexes.length) return [make("p", {}, "The ledger has no file for this.")];
  return listSome(indexes, (index) => describeFile(grid, day, index));
}

function show(day, title, ...parts) {
  const cut = `This page has no room for this date's commands. Run: stampsync status -v --date ${day.date}`;
  dialog.lastElementChild.replaceChildren(make("h2", {}, title), ...parts, day.commands ? "" : make("p", {}, cut));
  dialog.showModal();
}

function showDate(grid, day) {
  const groups = AMISS.flatMap((state) => {
    const places = [...grid.labels.keys()].filter((place) => grid.states[day.states[place]] === state);
    const describe = (place) => make("p", {}, make("b", {}, grid.labels[place]), ...explain(day, place));
    const heading = make("h3", {}, `${places.length.toLocaleString("en")} ${state}`);
    return places.length ? [heading, ...listSome(places, describe)] : [];
  });
  show(day, day.date, ...groups, make("h3", {}, "Files"), ...listFiles(grid, day, () => true));
}

function makeCell(grid, day, place) {
  const state = grid.states[day.states[place]];
  const title = `${grid.labels[place]}, ${day.date}: ${state.replace("_", " ")}`;
  const deadline = state === "day_off" ? "" : `Due by ${day.deadlines[place] ?? day.deadline}.`;
  const onclick = () =>
    show(day, title, make("p", {}, deadline, ...explain(day, place)), ...listFiles(grid, day, (its) => its === place));
  return make("td", {}, make("button", { className: `mark ${state}`, title, ariaLabel: title, tabIndex: -1, onclick }));
}

function makeHeading(day) {
  const date = new Date(day.date);
  const month = date.toLocaleString("en", { month: "short", timeZone: "UTC" });
  return make("th", { scope: "col" }, `${month}\n${date.getUTCDate()}`);
}

// The buttons in `box` become one tab stop. `addRow` is called before a move down from the last row.
function moveByArrows(box, columns, addRow = () => {}) {
  const buttons = box.getElementsByTagName("button");
  box.addEventListener("focusin", ({ target }) => {
    for (const stop of box.querySelectorAll("[tabindex='0']")) stop.tabIndex = -1;
    target.tabIndex = 0;
  });
  box.addEventListener("keydown", (event) => {
    const index = [...buttons].indexOf(event.target);
    const column = index % columns;
    const wraps = !box.matches("tbody"); // In a calendar, Monday follows Sunday.
    const step = {
      ArrowLeft: wraps || column > 0 ? -1 : 0,
      ArrowRight: wraps || column < columns - 1 ? 1 : 0,
      ArrowUp: -columns,
      ArrowDown: columns,
      Home: wraps ? -index : -column,
      End: wraps ? buttons.length - 1 - index : columns - 1 - column,
    }[event.key];
    if (step === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    if (index + step >= buttons.length) addRow();
    buttons[index + step]?.focus();
  });
}

function setUpCalendar(calendar, grid) {
  for (const button of calendar.querySelectorAll("button")) {
    const onclick = () => showDate(grid, grid.days[button.dataset.day]);
    Object.assign(button, { onclick, disabled: false, tabIndex: button === calendar.lastElementChild ? 0 : -1 });
  }
  moveByArrows(calendar, 7);
}

function setUpGrid(feed, grid) {
  const [table, search, more] = [".grid", "input", ".more"].map((selector) => feed.querySelector(selector));
  const body = make("tbody");
  let waiting = [];

  function addRows() {
    for (const place of waiting.splice(0, ROWS_AT_A_TIME)) {
      const label = make("th", { scope: "row" }, make("span", {}, grid.labels[place]));
      body.append(make("tr", {}, label, ...grid.days.map((day) => makeCell(grid, day, place))));
    }
    more.hidden = !waiting.length;
    more.textContent = `Show more of the other ${waiting.length.toLocaleString("en")}`;
  }

  function find() {
    waiting = grid.order.filter((place) => grid.labels[place].toLowerCase().includes(search.value.trim().toLowerCase()));
    body.replaceChildren();
    addRows();
    body.querySelector("td:last-child button")?.setAttribute("tabindex", 0);
  }

  table.append(make("thead", {}, make("tr", {}, make("td"), ...grid.days.map(makeHeading))), body);
  search.hidden = grid.labels.length <= ROWS_AT_A_TIME;
  search.oninput = find;
  more.onclick = addRows;
  moveByArrows(body, grid.days.length, addRows);
  find();
  table.parentElement.scrollLeft = table.scrollWidth; // The latest dates matter most.
}

async function setUp(feed) {
  const grid = await unpack(feed);
  setUpCalendar(feed.querySelector(".calendar"), grid);
  if (grid.labels.length) setUpGrid(feed, grid);
}

for (const feed of document.querySelectorAll(".feed")) {
  if (feed.open) setUp(feed);
  else feed.addEventListener("toggle", () => setUp(feed), { once: true }); // A folded grid could not be scrolled.
}
for (const link of document.querySelectorAll("nav a")) {
  link.onclick = () => void (document.querySelector(link.hash).open = true);
}
dialog.onclick = (event) => {
  const box = dialog.getBoundingClientRect();
  const isOutside = event.x < box.left || event.x > box.right || event.y < box.top || event.y > box.bottom;
  if (event.target === dialog && isOutside) dialog.close();
};
