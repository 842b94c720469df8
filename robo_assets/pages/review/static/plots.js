// A lane for each finding and each dimension, on one time axis. Each dimension has its own scale.
import { byId, element, number, wrapping } from "./common.js";

const SVG = "http://www.w3.org/2000/svg";

export class Plots {
  constructor(details, seek) {
    this.rows = details.rows;
    this.readouts = [];
    const findings = Map.groupBy(details.spans, ([label, where]) => (where ? `${label}: ${where}` : label));
    const lanes = [...findings].map(([name, spans]) => this.lane(name, spans, "finding"));
    const everywhere = details.spans.filter(([, where]) => !where);
    for (const [title, plot] of Object.entries(details.plots)) {
      if (plot.lanes.length) lanes.push(element("h2", {}, title));
      for (const [name, values] of plot.lanes) {
        const own = details.spans.filter(([, where]) => where === name);
        lanes.push(this.lane(name, [...everywhere, ...own], title, values));
      }
      if (plot.more) lanes.push(element("p", { className: "soft" }, `and ${plot.more} more dimensions`));
    }
    this.playhead = element("div", { id: "playhead" });
    const axis = element("div", { id: "axis" }, this.playhead);
    axis.onpointerdown = axis.onpointermove = (event) => {
      const box = axis.getBoundingClientRect();
      if (event.buttons) seek(Math.floor(((event.clientX - box.left) / box.width) * this.rows));
    };
    axis.onmousedown = (event) => {
      event.preventDefault(); // The keys go on working as they do in the list.
      byId("scroller").focus({ preventScroll: true });
    };
    byId("plots").replaceChildren(...lanes, axis);
  }

  lane(name, spans, kind, values) {
    const track = element("div", { className: "track" });
    for (const [label, , start, stop] of spans) {
      const span = element("div", { className: `span ${label.replace(" ", "-")}` });
      span.style.left = `${(100 * start) / this.rows}%`;
      span.style.width = `${(100 * (stop - start)) / this.rows}%`;
      track.append(span);
    }
    const readout = element("span", { className: "value" });
    if (values) {
      track.append(curve(values));
      this.readouts.push([readout, values]);
    }
    const label = element("span", { className: "name" }, ...wrapping(name));
    return element("div", { className: `lane ${kind}` }, label, track, readout);
  }

  show(row) {
    this.playhead.style.left = `${(100 * (row + 0.5)) / this.rows}%`;
    for (const [readout, values] of this.readouts) {
      readout.textContent = number(values[Math.floor((row * values.length) / this.rows)]);
    }
  }
}

function curve(values) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const height = (value) => (high > low ? (high - value) / (high - low) : 0.5).toFixed(3);
  const [svg, line] = ["svg", "polyline"].map((tag) => document.createElementNS(SVG, tag));
  line.setAttribute("points", values.map((value, row) => `${row + 0.5},${height(value)}`).join(" "));
  svg.setAttribute("viewBox", `0 -0.1 ${values.length} 1.2`);
  svg.setAttribute("preserveAspectRatio", "none");
  svg.append(line);
  return svg;
}
