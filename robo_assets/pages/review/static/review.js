// The query, the keys and the buttons. The address holds the query and the chosen episode, so a view can be shared.
import { ask, byId, counted, prose, report } from "./common.js";
import { List } from "./list.js";
import { Marks } from "./marks.js";
import { Pane } from "./pane.js";

const [form, correction] = ["query", "correction"].map(byId);
const query = Object.fromEntries(new URLSearchParams(location.search));
let [about, asking, searching, correcting] = [null, new AbortController(), null, null];

const pane = new Pane(trim);
const list = new List(query, {
  chosen: () => watch().catch(report),
  opened: () => list.isGrid && lay("list"),
  selected: () => queueMicrotask(saySelected),
  loaded: (views) => {
    offerViews(views);
    if (pane.row && list.rows.has(pane.row.id)) pane.describe(list.rows.get(pane.row.id));
  },
});
const marks = new Marks(query, list);

function remember(changes, isStep = false) {
  const given = Object.entries(Object.assign(query, changes)).filter(([, value]) => value);
  history[isStep ? "pushState" : "replaceState"](null, "", `?${new URLSearchParams(given)}`);
}

function search() {
  asking.abort();
  const { signal } = (asking = new AbortController());
  const answer = ask("episodes", query, { signal }).then((response) => response.json());
  const own = (searching = answer.then(present).catch(report).finally(() => searching === own && (searching = null)));
}

function present(found) {
  about = found;
  report(null);
  remember({ dataset: found.dataset, camera: found.cameras.includes(query.camera) ? query.camera : found.cameras[0] });
  document.title = `${found.dataset}: review`;
  offer("dataset", found.datasets.map((name) => [name, name]));
  offer("camera", found.cameras.map((name) => [name, name]));
  offer("sort", [["", "in order"], ...Object.keys(found.measures).map((name) => [name, `by ${name}`])]);
  offerViews(found.views);
  form.classList.toggle("ranked", Boolean(query.sort));
  const count = found.views.all
    ? `${found.order.length.toLocaleString("en")} of ${counted(found.views.all, "episode")}. ${found.measures[query.sort] ?? ""}`
    : "Nothing is measured yet. Run `robo-assets build --steps rows,measures` and reload.";
  byId("count").replaceChildren(...prose(count));
  list.show(found.order);
  list.choose(query.episode || list.ids[0]);
}

// The options that stand are kept, so that a menu can be in use meanwhile.
function offer(name, options) {
  const menu = form[name];
  menu.length = options.length;
  options.forEach(([value, text], place) => {
    const option = menu.options[place];
    if (option.text !== text) Object.assign(option, { value, text });
  });
  menu.selectedIndex = Math.max(0, options.findIndex(([value]) => value === query[name]));
  menu.hidden = options.length < 2;
}

function offerViews(views) {
  offer("view", Object.entries(views).map(([view, size]) => [view, `${view} (${size.toLocaleString("en")})`]));
}

async function watch() {
  const id = list.chosen;
  remember({ episode: id });
  pane.close();
  correction.hidden = true;
  const row = id && (await list.row(id));
  if (id !== list.chosen) return;
  document.querySelector("main").hidden = !row;
  if (id && !row) throw new Error(`There is no episode ${id} in ${query.dataset}.`);
  if (row && !list.isGrid) await pane.open(query, about, row);
}

function lay(layout, isStep = true) {
  if (isStep && list.isGrid === (layout === "grid")) return;
  remember({ layout: layout === "grid" ? layout : "" }, isStep);
  document.body.classList.toggle("grid", list.isGrid);
  byId("as-grid").ariaPressed = list.isGrid;
  byId("as-list").ariaPressed = !list.isGrid;
  if (!about) return;
  list.redraw();
  watch().catch(report);
  if (!list.isGrid) document.querySelector("main").scrollIntoView(); // On a phone it lies below the list.
}

function saySelected() {
  const { size } = list.selected;
  byId("selection").hidden = !size;
  byId("selected").textContent = `${size.toLocaleString("en")} selected`;
}

// Keys go to the selected episodes if there are any. The pane's own buttons go to the episode that it shows.
const targets = (own) => (list.selected.size && !own ? [...list.selected] : [list.chosen]);

function judge(verdict, verb, own) {
  const takesBack = own || !list.selected.size;
  marks.mark(targets(own), (row) =>
    takesBack && row.verdict === verdict ? ["Took back the mark on", { verdict: null }] : [verb, { verdict }],
  );
}

function trim(side, row = pane.player?.row) {
  if (!pane.player) return;
  const { rows, kept_unless_marked: unmarked } = pane.player.details;
  marks.mark([list.chosen], ({ trim: marked }) => {
    const [start, end] = marked ?? unmarked;
    const ends = side === "start" ? [row, end > row ? end : rows] : [start <= row ? start : 0, row + 1];
    return ["Trimmed", { trim: ends[0] === 0 && ends[1] === rows && `${ends}` === `${unmarked}` ? null : ends }];
  });
}

function beginCorrection(own) {
  const ids = targets(own);
  const row = list.rows.get(ids[0]);
  if (row?.key === "" || !ids[0]) return;
  const isShown = ids.length === 1 && pane.player && ids[0] === pane.row.id;
  const several = isShown && pane.instructions.length > 1;
  // Saving the only instruction as it stands needs no mark.
  correcting = { ids, unchanged: isShown && !several ? row.instruction : null };
  const whose = ids.length > 1 ? counted(ids.length, "episode") : `episode ${ids[0]}`;
  byId("correcting").textContent = several ? `In place of all ${pane.instructions.length} instructions of ${whose}` : `For every row of ${whose}`;
  correction.hidden = false;
  correction.words.value = row?.corrected ?? (isShown ? pane.instructions[pane.place][1] : (row?.instruction ?? ""));
  correction.words.focus();
  correction.words.select();
}

function endCorrection() {
  correction.hidden = true;
  list.scroller.focus({ preventScroll: true });
}

function goBack() {
  if (!correction.hidden) endCorrection();
  else if (document.activeElement.closest("#query")) list.scroller.focus();
  else list.select([...list.selected], false);
}

const step = (by, { shiftKey }) =>
  list.isGrid ? list.move(by, shiftKey) : pane.player?.seek(pane.player.row + by * (shiftKey ? Math.round(pane.player.details.fps) : 1));

// Each gets the key's event, or from a button `own`, which says that the button is the pane's.
const ACTIONS = {
  next: ({ shiftKey }) => list.move(list.columns, shiftKey),
  previous: ({ shiftKey }) => list.move(-list.columns, shiftKey),
  right: (event) => step(1, event),
  left: (event) => step(-1, event),
  pageDown: ({ shiftKey }) => list.move(list.perScreen, shiftKey),
  pageUp: ({ shiftKey }) => list.move(-list.perScreen, shiftKey),
  first: ({ shiftKey }) => list.move(-Infinity, shiftKey),
  last: ({ shiftKey }) => list.move(Infinity, shiftKey),
  play: () => (list.isGrid ? ACTIONS.select() : pane.player?.toggle()),
  exclude: ({ own }) => judge("exclude", "Excluded", own),
  keep: ({ own }) => judge("keep", "Kept", own),
  correct: ({ own }) => beginCorrection(own),
  clear: () => marks.mark(targets(), () => ["Removed the marks of", { verdict: null, instruction: null, trim: null }]),
  start: () => trim("start"),
  end: () => trim("end"),
  whole: () => pane.row?.trim && marks.mark([list.chosen], () => ["Removed the trim of", { trim: null }]),
  copies: () => marks.markCopies(),
  undo: () => marks.undo(),
  redo: () => marks.redo(),
  select: () => list.toggle(list.chosen),
  all: () => list.select(list.ids, true),
  none: () => list.select([...list.selected], false),
  grid: () => lay("grid"),
  list: () => lay("list"),
  layout: () => lay(list.isGrid ? "list" : "grid"),
  search: () => form.text.select(),
  help: () => byId("help").showModal(),
  cancel: endCorrection,
};
const OF_A_TILE = ["next", "previous", "right", "left", "pageDown", "pageUp", "play", "select"];
const OF_TARGETS = ["exclude", "keep", "correct", "clear"];
const MOVES = { ArrowDown: "next", ArrowUp: "previous", ArrowRight: "right", ArrowLeft: "left" };
// In the pane these scroll it, as they would any page.
const JUMPS = { PageDown: "pageDown", PageUp: "pageUp", Home: "first", End: "last" };
// On a button these press it.
const PRESSES = { " ": "play", Enter: "list" };
const LETTERS = {
  x: "exclude", k: "keep", i: "correct", r: "clear", c: "copies", s: "start", e: "end", w: "whole", u: "undo", y: "redo",
  v: "select", a: "all", g: "layout", "/": "search", "?": "help",
};

function actionOf({ key, target, ctrlKey, metaKey, altKey, shiftKey, repeat }) {
  if (altKey || target.matches("select, input:not([type=range], [type=checkbox])")) return null;
  if (ctrlKey || metaKey) return key.toLowerCase() === "z" ? (shiftKey ? "redo" : "undo") : null;
  const moving = MOVES[key] ?? (target.closest("main") ? null : JUMPS[key]);
  if (moving || repeat) return moving;
  return (target.matches("button") ? null : PRESSES[key]) ?? LETTERS[key.toLowerCase()];
}

// A key that follows a query is meant for what the query finds.
async function act(name, event) {
  while (searching) await searching;
  const needsTile = OF_A_TILE.includes(name) || (OF_TARGETS.includes(name) && !list.selected.size);
  if (about && !(needsTile && list.followScroll())) ACTIONS[name](event);
}

document.addEventListener("keydown", (event) => {
  if (byId("help").open || event.isComposing) return;
  const isDone = event.key === "Escape" || (event.key === "Enter" && event.target.matches("#query input"));
  const action = actionOf(event);
  if (isDone || action) event.preventDefault();
  if (isDone) goBack();
  else if (action) act(action, event);
});

for (const button of document.querySelectorAll("[data-action]")) {
  button.addEventListener("click", (event) => {
    // After a click the space bar should play, and a button that goes away must not take the focus with it.
    if (event.detail || button.closest("#selection, #copies-too")) list.scroller.focus({ preventScroll: true });
    act(button.dataset.action, { own: Boolean(button.closest("main")) });
  });
}

correction.addEventListener("submit", (event) => {
  event.preventDefault();
  const words = correction.words.value.trim();
  const instruction = words && words !== correcting.unchanged ? words : null;
  marks.mark(correcting.ids, () => [instruction ? "Corrected" : "Restored the instruction of", { instruction }]);
  endCorrection();
});

form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("input", ({ target }) => {
  if (target.name === "dataset") marks.forget();
  if (target.name === "dataset" || target.name === "sort") form.min.value = form.max.value = "";
  remember(Object.fromEntries(new FormData(form)));
  if (target.name === "camera") return list.redraw();
  remember({ episode: "" });
  search();
});

// A choice with the mouse hands the keys back to the list.
let usesPointer = false;
document.addEventListener("pointerdown", () => (usesPointer = true));
document.addEventListener("keydown", () => (usesPointer = false));
document.addEventListener("change", ({ target }) => {
  if (usesPointer && target.matches("select")) list.scroller.focus({ preventScroll: true });
});

// Another tab, or an editor, may have changed the marks meanwhile.
addEventListener("focus", () => about && list.refresh().catch(report));
addEventListener("popstate", () => lay(new URLSearchParams(location.search).get("layout"), false));

for (const name of ["text", "ascending", "min", "max"]) form[name].value = query[name] ?? "";
lay(query.layout, false);
search();
