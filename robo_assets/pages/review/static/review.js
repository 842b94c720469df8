// The list, the chosen episode and its marks. The address holds the query and the choice, so a view can be shared.
import { ask, byId, element, number } from "./common.js";
import { Player } from "./player.js";

const [form, list, correction] = ["query", "episodes", "correction"].map(byId);
const query = Object.fromEntries(new URLSearchParams(location.search));
let [page, episodes, chosen, player] = [null, new Map(), null, null];
let [listing, watching] = [new AbortController(), new AbortController()];
let [marking, extending] = [Promise.resolve(), null];

function report(error) {
  if (error?.name === "AbortError") return;
  Object.assign(byId("problem"), { hidden: !error, textContent: error?.message ?? "" });
}

function remember(changes) {
  const given = Object.entries(Object.assign(query, changes)).filter(([, value]) => value);
  history.replaceState(null, "", `?${new URLSearchParams(given)}`);
}

const fetchPage = async (changes, signal) => (await ask("episodes", { ...query, ...changes }, { signal })).json();

async function search() {
  listing.abort();
  page = await fetchPage({}, (listing = new AbortController()).signal);
  report(null);
  remember({ dataset: page.dataset });
  document.title = `${page.dataset}: review`;
  offer("dataset", page.datasets.map((name) => [name, name]));
  offer("sort", [["", "in order"], ...Object.keys(page.measures).map((name) => [name, `by ${name}`])]);
  offerViews(page.views);
  form.classList.toggle("ranked", Boolean(query.sort));
  byId("count").textContent = page.views.all
    ? `${page.total.toLocaleString("en")} of ${page.views.all.toLocaleString("en")} episodes. ${page.measures[query.sort] ?? ""}`
    : "Nothing is measured yet. Run robo-assets build --steps rows,measures and reload.";
  episodes = new Map();
  list.replaceChildren();
  list.scrollTop = 0;
  append(page.episodes);
  const linked = query.episode && !chosen ? (await fetchPage({ text: query.episode, view: "", sort: "" })).episodes : [];
  choose(linked.find(({ id }) => id === query.episode) ?? page.episodes[0]);
}

function offer(name, options) {
  form[name].replaceChildren(...options.map(([value, text]) => element("option", { value, selected: value === query[name] }, text)));
}

function offerViews(views) {
  offer("view", Object.entries(views).map(([view, size]) => [view, `${view} (${size.toLocaleString("en")})`]));
}

function append(rows) {
  for (const row of rows.filter(({ id }) => !episodes.has(id))) {
    const item = list.appendChild(element("li", { onclick: () => choose(episodes.get(row.id).row) }));
    episodes.set(row.id, { item });
    update(row);
  }
}

function extend() {
  if (episodes.size >= page.total) return null;
  return (extending ??= fetchPage({ start: episodes.size }, listing.signal)
    .then((more) => append(more.episodes), report)
    .finally(() => (extending = null)));
}

function badges(row) {
  const said = [
    ["out", row.fault && "rejected"],
    ["out", row.left_out],
    ["kept", row.verdict === "keep" && "kept in review"],
    ["kept", row.corrected !== null && "corrected"],
    ["flag", row.copy_of && `copy of ${row.copy_of}`],
    ...row.flags.map((flag) => ["flag", flag]),
  ];
  return said.filter(([, text]) => text).map(([kind, text]) => element("span", { className: `badge ${kind}` }, text));
}

function update(row) {
  const [listed, value] = [episodes.get(row.id), row.measures[query.sort || "seconds"]];
  if (listed) {
    listed.row = row;
    listed.item.replaceChildren(
      element("b", {}, row.id),
      element("span", { className: "value" }, value === undefined ? "" : number(value) + (query.sort ? "" : " s")),
      element("span", { className: "soft words", dir: "auto" }, row.corrected ?? row.instruction),
      element("span", { className: "badges" }, ...badges(row)),
    );
  }
  if (row.id === chosen?.id) describe((chosen = row));
}

function describe(row) {
  byId("title").textContent = row.id;
  byId("badges").replaceChildren(...badges(row));
  byId("fault").textContent = row.fault;
  for (const verdict of ["exclude", "keep"]) byId(verdict).ariaPressed = row.verdict === verdict;
  for (const button of byId("verdicts").children) button.disabled = !row.key;
  const measures = Object.entries(row.measures).map(([name, value]) =>
    element("div", { title: page.measures[name] }, element("dt", {}, name), element("dd", {}, number(value))),
  );
  byId("measures").replaceChildren(...measures);
  const fingerprint = row.key ? `Fingerprint ${row.key.split("@")[0]}. ` : "";
  byId("footer").textContent = `${fingerprint}Marks are saved in ${page.marks}, and the next build applies them.`;
  sayInstruction();
}

function sayInstruction() {
  const own = player?.details.instructions.findLast(([start]) => start <= player.row)?.[1] ?? chosen.instruction;
  const text = (chosen.corrected ?? own) || "(no instruction)";
  if (byId("instruction").textContent !== text) byId("instruction").textContent = text;
}

async function choose(row) {
  watching.abort();
  const { signal } = (watching = new AbortController());
  [chosen, player, correction.hidden] = [row, null, true];
  document.querySelector("main").hidden = !row;
  remember({ episode: row?.id });
  if (!row) return;
  for (const [id, { item }] of episodes) item.ariaCurrent = id === row.id;
  reveal(episodes.get(row.id)?.item);
  describe(row);
  for (const id of ["cameras", "plots", "clock"]) byId(id).replaceChildren();
  const address = { dataset: query.dataset, id: row.id, sort: query.sort };
  try {
    await new Promise((resolve) => setTimeout(resolve, 100)); // A held key passes episodes without loading them.
    player = new Player(address, await (await ask("episode", address, { signal })).json(), signal, sayInstruction);
  } catch (error) {
    if (!signal.aborted) byId("fault").textContent = error.message;
  }
}

// In the list only: on a phone, the page itself must stay with the player.
function reveal(item) {
  if (!item) return;
  list.scrollTop = Math.min(item.offsetTop, Math.max(list.scrollTop, item.offsetTop + item.offsetHeight - list.clientHeight));
}

async function move(by) {
  if (by > 0 && [...episodes.keys()].at(-1) === chosen.id) await extend();
  const next = episodes.get([...episodes.keys()][[...episodes.keys()].indexOf(chosen.id) + by]);
  if (next) choose(next.row);
}

// One after another, so that the last key wins. The page shows a mark only once it is on disk.
function mark(field, valueFor) {
  const [{ id, key }, { dataset }, then] = [chosen, query, chosen];
  if (!key) return;
  marking = marking.then(async () => {
    const body = JSON.stringify({ key, field, value: valueFor(chosen?.id === id ? chosen : (episodes.get(id)?.row ?? then)) });
    const options = { method: "POST", headers: { "Content-Type": "application/json" }, body, keepalive: true };
    const changed = await (await ask("mark", { dataset, id }, options)).json();
    report(null);
    if (dataset !== query.dataset) return;
    changed.episodes.forEach(update);
    offerViews(changed.views);
  }).catch((error) => report(new Error(`The mark on ${id} was not saved. ${error.message}`)));
}

const toggle = (verdict) => mark("verdict", (row) => (row.verdict === verdict ? null : verdict));

const KEYS = {
  ArrowDown: () => move(1),
  ArrowUp: () => move(-1),
  ArrowRight: () => player?.seek(player.row + 1),
  ArrowLeft: () => player?.seek(player.row - 1),
  " ": () => player?.toggle(),
  x: () => toggle("exclude"),
  k: () => toggle("keep"),
  i: () => {
    correction.hidden = !chosen.key;
    correction.words.value = chosen.corrected ?? chosen.instruction;
    correction.words.focus();
    correction.words.select();
  },
};

document.onkeydown = (event) => {
  if (event.key === "Escape") {
    correction.hidden = true;
    return event.target.blur();
  }
  const isOurs = !(event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select"));
  if (!isOurs || !chosen || !KEYS[event.key] || (event.key === " " && event.target.matches("button"))) return;
  event.preventDefault();
  if (!event.repeat || event.key.startsWith("Arrow")) KEYS[event.key]();
};

for (const button of document.querySelectorAll("[data-key]")) {
  button.onclick = (event) => {
    if (event.detail) button.blur(); // After a click, the space bar should play and not click again.
    KEYS[button.dataset.key]();
  };
}

correction.onsubmit = (event) => {
  event.preventDefault();
  const words = correction.words.value.trim();
  // Saving the words as they stand must not flatten an episode that has several instructions.
  mark("instruction", (row) => (words && words !== row.instruction ? words : null));
  correction.hidden = true;
  correction.words.blur();
};

form.oninput = ({ target }) => {
  if (target.name === "dataset" || target.name === "sort") form.min.value = form.max.value = "";
  remember({ ...Object.fromEntries(new FormData(form)), episode: "" });
  search().catch(report);
};
form.onsubmit = (event) => event.preventDefault();
form.onkeydown = (event) => event.key === "Enter" && event.target.blur();
// A choice with the mouse hands the keys back to the player.
let usesPointer = false;
document.onpointerdown = () => (usesPointer = true);
document.onkeyup = () => (usesPointer = false);
document.onchange = ({ target }) => usesPointer && target.matches("select") && target.blur();

list.onscroll = () => list.scrollTop + 2 * list.clientHeight > list.scrollHeight && extend();

// Another tab, or an editor, may have changed the marks meanwhile.
window.onfocus = async () => {
  try {
    for (let start = 0; start < episodes.size; start += page.episodes.length) {
      const fresh = await fetchPage({ start }, listing.signal);
      fresh.episodes.forEach(update);
      offerViews(fresh.views);
    }
  } catch (error) {
    report(error);
  }
};

for (const name of ["text", "ascending", "min", "max"]) form[name].value = query[name] ?? "";
search().catch(report);
