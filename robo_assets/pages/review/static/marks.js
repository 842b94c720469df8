// Saves marks one after another, so that the last key wins, and takes them back. The page shows only what is on disk.
import { byId, counted, post, report } from "./common.js";

const names = (ids) => (ids.length === 1 ? `episode ${ids[0]}` : counted(ids.length, "episode"));
const idsOf = (changes) => [...new Set(changes.map(({ id }) => id))];

export class Marks {
  constructor(query, list) {
    Object.assign(this, { query, list, queue: Promise.resolve(), unsaved: 0 });
    this.forget();
    addEventListener("beforeunload", (event) => this.unsaved > 1 && event.preventDefault());
  }

  // What was done in another dataset cannot be undone from this one.
  forget() {
    Object.assign(this, { done: [], undone: [] });
    this.say("");
  }

  // `decide` gives a verb and the fields to set. It runs when earlier marks are saved, and gets the first episode's row.
  mark(ids, decide) {
    const keys = ids.map((id) => this.list.keys.get(id) ?? this.list.rows.get(id)?.key);
    if (!keys[0]) return;
    this.inTurn(`The mark on ${names(ids)} was not saved.`, async (dataset) => {
      const [verb, fields] = decide(await this.list.row(ids[0]));
      const changesOf = (id, place) => Object.entries(fields).map(([field, value]) => ({ id, key: keys[place], field, value }));
      await this.save(dataset, verb, ids.flatMap(changesOf));
    });
  }

  markCopies() {
    const { verb, copies } = this;
    if (copies.length) this.inTurn("The mark on the copies was not saved.", (dataset) => this.save(dataset, verb, copies));
  }

  undo() {
    this.reverse("Undone", this.done, this.undone);
  }

  redo() {
    this.reverse("Done again", this.undone, this.done);
  }

  async save(dataset, verb, changes) {
    const { undo, copies } = await post("marks", dataset, changes);
    const [ids, others] = [idsOf(changes), idsOf(copies)];
    const what = `${verb} ${names(ids)}`;
    this.done.push({ what, changes: undo });
    this.undone.length = 0;
    if (ids.length > 1 || this.list.selected.has(ids[0])) this.list.select(ids, false);
    this.say(others.length ? `${what}, but not ${names(others)} with the same numbers.` : `${what}.`, verb, copies);
  }

  reverse(word, from, to) {
    this.inTurn("Nothing was changed.", async (dataset) => {
      if (!from.length) return;
      const { what, changes } = from.at(-1);
      const { undo } = await post("marks", dataset, changes);
      from.pop();
      to.push({ what, changes: undo });
      this.say(`${word}: ${what[0].toLowerCase()}${what.slice(1)}.`);
      const [first] = idsOf(changes);
      if (first !== this.list.chosen && this.list.places.has(first)) this.list.choose(first);
    });
  }

  inTurn(failure, work) {
    const { dataset } = this.query;
    this.unsaved += 1;
    this.queue = this.queue.then(async () => {
      try {
        await work(dataset);
        report(null);
        await this.list.refresh().catch(report);
      } catch (error) {
        report(new Error(`${failure} ${error.message}`));
      }
      this.unsaved -= 1;
    });
  }

  say(text, verb = "", copies = []) {
    Object.assign(this, { verb, copies });
    byId("said").textContent = text;
    byId("copies-too").hidden = !copies.length;
    byId("undo").ariaDisabled = !this.done.length;
    byId("redo").hidden = !this.undone.length;
  }
}
