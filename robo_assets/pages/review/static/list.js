// The episodes that a query found, as lines or as tiles. Only those near the screen exist as elements.
import { badges, byId, clamp, element, number, post, report } from "./common.js";
import { forget, thumbnail } from "./thumbnails.js";

const SPARE_LINES = 4;

export class List {
  // `query` is the page's own, and changes. `hear` has `chosen`, `opened`, `selected` and `loaded`.
  constructor(query, hear) {
    Object.assign(this, { query, hear, scroller: byId("scroller"), list: byId("episodes"), items: new Map(), turn: 0 });
    this.show([]);
    this.scroller.addEventListener("scroll", () => this.draw());
    new ResizeObserver(() => this.draw()).observe(this.scroller);
  }

  // The order stays until the next query, so a mark never moves the list under the reviewer.
  show(order) {
    this.ids = order.map(([id]) => id);
    this.keys = new Map(order);
    this.places = new Map(this.ids.map((id, place) => [id, place]));
    Object.assign(this, { rows: new Map(), asked: new Map(), selected: new Set(), anchor: null, chosen: null });
    this.turn += 1;
    this.scroller.scrollTop = 0;
    this.redraw();
    this.hear.selected();
  }

  get isGrid() {
    return this.query.layout === "grid";
  }

  get columns() {
    return getComputedStyle(this.list).gridTemplateColumns.split(" ").length;
  }

  get lineHeight() {
    return parseFloat(getComputedStyle(this.list).gridAutoRows);
  }

  get perScreen() {
    return this.columns * Math.max(1, Math.floor(this.scroller.clientHeight / this.lineHeight));
  }

  // Undefined for an episode that the dataset lacks.
  async row(id) {
    let turn;
    do {
      turn = this.turn;
      await this.load([id]);
    } while (turn !== this.turn);
    return this.rows.get(id);
  }

  // After marks have changed. Old rows stay on the screen until the new ones come.
  refresh() {
    this.turn += 1;
    this.asked.clear();
    return this.load([...this.items.keys(), this.chosen].filter(Boolean));
  }

  load(ids) {
    const [missing, turn] = [ids.filter((id) => !this.asked.has(id)), this.turn];
    if (missing.length) {
      const answer = post("rows", this.query.dataset, missing).then(({ rows, views }) => {
        if (turn !== this.turn) return;
        for (const row of rows) this.rows.set(row.id, row);
        for (const row of rows) this.fill(row.id);
        this.hear.loaded(views);
      });
      answer.catch(() => missing.forEach((id) => this.asked.delete(id)));
      for (const id of missing) this.asked.set(id, answer);
    }
    return Promise.all(ids.map((id) => this.asked.get(id)));
  }

  choose(id) {
    this.chosen = id ?? null;
    this.reveal();
    this.hear.chosen(this.chosen);
  }

  // After a scroll through the grid, a key must not act on a tile that is out of sight. True if it chose another.
  followScroll() {
    const { columns, lineHeight, scroller } = this;
    const top = Math.floor(this.places.get(this.chosen) / columns) * lineHeight - scroller.scrollTop;
    if (!this.isGrid || !this.ids.length || (top > -lineHeight && top < scroller.clientHeight)) return false;
    this.choose(this.ids[Math.min(this.ids.length - 1, Math.ceil(scroller.scrollTop / lineHeight) * columns)]);
    return true;
  }

  move(by, selecting = false) {
    const from = this.places.get(this.chosen) ?? -1;
    const to = clamp(from + by, 0, this.ids.length - 1);
    if (to === from || !this.ids.length) return;
    if (selecting) this.select(this.between(Math.max(0, from), to), true);
    this.choose(this.ids[to]);
  }

  between(one, other) {
    return this.ids.slice(Math.min(one, other), Math.max(one, other) + 1);
  }

  // An episode that was never read has no fingerprint, and so takes no mark.
  select(ids, isOn) {
    for (const id of ids) {
      if (isOn && this.keys.get(id)) this.selected.add(id);
      else this.selected.delete(id);
    }
    this.draw();
    this.hear.selected();
  }

  toggle(id, asRange = false) {
    const [from, to] = [this.places.get(this.anchor ?? this.chosen), this.places.get(id)];
    if (asRange && from !== undefined) this.select(this.between(from, to), true);
    else this.select([id], !this.selected.has(id));
    this.anchor = id;
  }

  reveal() {
    this.draw();
    if (!this.places.has(this.chosen)) return;
    const [top, { scrollTop, clientHeight }] = [Math.floor(this.places.get(this.chosen) / this.columns) * this.lineHeight, this.scroller];
    this.scroller.scrollTop = Math.min(top, Math.max(scrollTop, top + this.lineHeight - clientHeight));
    this.draw();
  }

  redraw() {
    for (const id of [...this.items.keys()]) this.drop(id);
    this.reveal();
  }

  draw() {
    const { columns, lineHeight, scroller, list } = this;
    const lines = Math.ceil(this.ids.length / columns);
    const first = clamp(Math.floor(scroller.scrollTop / lineHeight) - SPARE_LINES, 0, lines);
    const last = Math.ceil((scroller.scrollTop + scroller.clientHeight) / lineHeight) + SPARE_LINES;
    const shown = this.ids.slice(first * columns, last * columns);
    Object.assign(list.style, { height: `${lines * lineHeight}px`, paddingTop: `${first * lineHeight}px` });
    for (const id of [...this.items.keys()]) {
      if (!shown.includes(id)) this.drop(id);
    }
    // Those that stay are not moved, which would start their pictures anew.
    shown.forEach((id, place) => {
      if (!this.items.has(id)) list.insertBefore(this.make(id), list.children[place] ?? null);
      const item = this.items.get(id);
      item.ariaCurrent = id === this.chosen;
      item.querySelector("input").checked = this.selected.has(id);
    });
    this.load(shown).catch(report);
  }

  drop(id) {
    const item = this.items.get(id);
    item.querySelectorAll(".thumbnail").forEach(forget);
    item.remove();
    this.items.delete(id);
  }

  make(id) {
    const { dataset, camera } = this.query;
    const box = element("input", { type: "checkbox", tabIndex: -1, ariaLabel: `Select ${id}`, disabled: !this.keys.get(id) });
    const item = element(
      "li",
      { ariaPosInSet: this.places.get(id) + 1, ariaSetSize: this.ids.length },
      ...(this.isGrid && camera ? [thumbnail({ dataset, id, camera })] : []),
      element("span", { className: "pick" }, box),
      element("b", { title: id }, element("bdi", {}, id)),
      ...["value", "soft words", "badges"].map((className) => element("span", { className, dir: "auto" })),
    );
    item.addEventListener("click", (event) => this.click(id, event));
    this.items.set(id, item);
    this.fill(id);
    return item;
  }

  fill(id) {
    const [item, row, { sort }] = [this.items.get(id), this.rows.get(id), this.query];
    if (!item || !row) return;
    const [value, words] = [row.measures[sort || "seconds"], row.corrected ?? row.instruction];
    item.classList.toggle("left-out", Boolean(row.left_out || row.fault));
    item.querySelector(".value").textContent = value === undefined ? "" : number(value) + (sort ? "" : " s");
    Object.assign(item.querySelector(".words"), { textContent: words, title: words });
    item.querySelector(".badges").replaceChildren(...badges(row));
  }

  // Once a tile is selected, clicks select more, as in an album of photos.
  click(id, event) {
    const isPicking = event.target.closest(".pick") || event.shiftKey || event.ctrlKey || event.metaKey;
    this.scroller.focus({ preventScroll: true });
    if (isPicking || (this.isGrid && this.selected.size)) {
      this.toggle(id, event.shiftKey);
      if (this.isGrid) this.choose(id);
    } else {
      this.anchor = id;
      this.choose(id);
      this.hear.opened();
    }
  }
}
