// The bar under the cameras: where the player is, and the rows that the build keeps, with a handle at each end.
import { byId, clamp } from "./common.js";

export class Timeline {
  constructor({ rows, fps }, signal, seek, onTrim) {
    Object.assign(this, { rows, fps, kept: [0, rows] });
    const slider = Object.assign(byId("position"), { max: rows - 1 });
    slider.addEventListener("input", () => seek(slider.valueAsNumber), { signal });
    ["start", "end"].forEach((side, place) => {
      const handle = byId(`${side}-handle`);
      const drag = (event) => {
        const { left, width } = byId("rail").getBoundingClientRect();
        const [edge, [start, end]] = [Math.round(((event.clientX - left) / width) * rows), this.kept];
        const ends = place ? [start, clamp(edge, start + 1, rows)] : [clamp(edge, 0, end - 1), end];
        this.paint(ends);
        seek(ends[place] - place);
        return ends[place] - place;
      };
      const whileHeld = (act) => (event) => handle.hasPointerCapture(event.pointerId) && act(event);
      handle.addEventListener("pointerdown", (event) => handle.setPointerCapture(event.pointerId), { signal });
      handle.addEventListener("pointermove", whileHeld((event) => (this.dragged = drag(event))), { signal });
      handle.addEventListener("pointerup", whileHeld(() => this.release(side, onTrim)), { signal });
    });
  }

  release(side, onTrim) {
    if (this.dragged !== undefined) onTrim(side, this.dragged);
    this.dragged = undefined;
    this.paint(this.kept);
  }

  keep(ends) {
    this.paint((this.kept = ends.map((edge) => Math.min(edge, this.rows))));
  }

  // The plots shade the same rows.
  paint([start, end]) {
    const { style } = document.querySelector("main");
    style.setProperty("--start", `${(100 * start) / this.rows}%`);
    style.setProperty("--end", `${(100 * end) / this.rows}%`);
    const isWhole = end - start === this.rows;
    byId("kept").textContent = isWhole ? "" : `Keeps rows ${start} to ${end - 1}, ${((end - start) / this.fps).toFixed(1)} s`;
  }

  show(row) {
    byId("position").value = row;
    byId("clock").textContent = `${(row / this.fps).toFixed(1)} of ${(this.rows / this.fps).toFixed(1)} s, row ${row}`;
    byId("cameras").classList.toggle("cut", row < this.kept[0] || row >= this.kept[1]);
  }
}
