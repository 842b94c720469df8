// The chosen episode: its words, its marks and its player.
import { ask, badges, byId, element, number, prose } from "./common.js";
import { Player } from "./player.js";

// A held key passes episodes without loading them.
const PATIENCE_MS = 100;

export class Pane {
  // `onTrim` hears of an end that was dragged to a row.
  constructor(onTrim) {
    Object.assign(this, { onTrim, row: null, player: null, watching: new AbortController() });
  }

  close() {
    this.watching.abort();
    this.row = this.player = null;
    for (const id of ["cameras", "plots", "clock", "kept"]) byId(id).replaceChildren();
    byId("transport").inert = byId("timeline").inert = true;
  }

  async open(query, about, row) {
    this.close();
    const { signal } = (this.watching = new AbortController());
    this.about = about;
    this.describe(row);
    byId("fault").replaceChildren(...prose(row.fault));
    const address = { dataset: query.dataset, id: row.id, sort: query.sort };
    try {
      await new Promise((resolve) => setTimeout(resolve, PATIENCE_MS));
      const details = await (await ask("episode", address, { signal })).json();
      signal.throwIfAborted();
      this.player = new Player(address, details, signal, () => this.sayInstruction(), this.onTrim);
      byId("transport").inert = byId("timeline").inert = false;
      this.describe(this.row);
    } catch (error) {
      if (!signal.aborted) byId("fault").replaceChildren(...prose(error.message));
    }
  }

  describe(row) {
    this.row = row;
    byId("title").textContent = row.id;
    byId("badges").replaceChildren(...badges(row));
    for (const verdict of ["exclude", "keep"]) byId(verdict).ariaPressed = row.verdict === verdict;
    for (const button of byId("verdicts").children) button.disabled = !row.key;
    document.body.classList.toggle("can-trim", Boolean(row.key));
    byId("whole").ariaDisabled = !row.trim;
    this.player?.keep(row.trim ?? this.player.details.kept_unless_marked);
    const measures = Object.entries(row.measures).map(([name, value]) =>
      element("div", { title: this.about.measures[name] }, element("dt", {}, name), element("dd", {}, number(value))),
    );
    byId("measures").replaceChildren(...measures);
    const more = row.copy_count > row.copies.length ? ` and ${row.copy_count - row.copies.length} more` : "";
    byId("alike").textContent = row.copy_count ? `It has the same numbers as ${row.copies.join(", ")}${more}.` : "";
    const fingerprint = row.key ? `Fingerprint ${row.key.split("@")[0]}. ` : "";
    byId("where").textContent = `${fingerprint}Marks are saved in ${this.about.marks}, and the next build applies them.`;
    this.sayInstruction();
  }

  // The source's, each with its first row.
  get instructions() {
    return this.player?.details.instructions ?? [[0, this.row.instruction]];
  }

  get place() {
    return Math.max(0, this.instructions.findLastIndex(([start]) => start <= (this.player?.row ?? 0)));
  }

  sayInstruction() {
    const [{ corrected }, { instructions, place }] = [this.row, this];
    const text = (corrected ?? instructions[place][1]) || "(no instruction)";
    const which = corrected === null && instructions.length > 1 ? `${place + 1} of ${instructions.length}` : "";
    // Writing the same words again would undo a selection of them.
    if (byId("instruction").textContent !== text) byId("instruction").textContent = text;
    byId("which").textContent = which;
  }
}
