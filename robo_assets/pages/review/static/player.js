// Plays an episode's cameras in step. The first is the clock, and the others and the plots follow it.
import { ask, byId, element, prose, wrapping } from "./common.js";
import { Plots } from "./plots.js";
import { Timeline } from "./timeline.js";

export class Player {
  // `signal` ends it. `onRow` hears of each row that is shown, and `onTrim` of an end that was dragged.
  constructor(address, details, signal, onRow, onTrim) {
    Object.assign(this, { address, details, signal, onRow, seconds: 0, row: -1, videos: [], isPlaying: false });
    this.plots = new Plots(details, (row) => this.seek(row));
    this.timeline = new Timeline(details, signal, (row) => this.seek(row), onTrim);
    const cameras = Object.entries(details.cameras).map(([name, shape]) => this.camera(name, shape));
    byId("cameras").replaceChildren(...cameras.map(({ figure }) => figure));
    this.wantsToPlay = true;
    Promise.all(cameras.map(({ loaded }) => loaded)).then((videos) => {
      if (signal.aborted) return;
      this.videos = videos.filter(Boolean);
      this.seek(this.row, this.wantsToPlay);
    });
    this.tick(performance.now());
  }

  camera(name, shape) {
    const video = element("video", { muted: true, playsInline: true, onclick: () => this.toggle() });
    const caption = element("figcaption", {}, `${name}: loading…`);
    const figure = element("figure", {}, video, caption);
    figure.style.setProperty("--shape", shape);
    const load = async (encoded) => {
      const response = await ask("video", { ...this.address, camera: name, encoded }, { signal: this.signal });
      const url = (video.src = URL.createObjectURL(await response.blob()));
      this.signal.addEventListener("abort", () => URL.revokeObjectURL(url));
      await new Promise((resolve, reject) => {
        video.onloadeddata = resolve;
        video.onerror = () => reject(new RangeError("this browser cannot play H.264"));
      });
      caption.replaceChildren(...wrapping(name));
      return video;
    };
    // Not every browser plays the codec that a dataset is stored in.
    const loaded = load(false)
      .catch((error) => (error instanceof RangeError ? load(true) : Promise.reject(error)))
      .catch((error) => {
        caption.className = "bad";
        caption.replaceChildren(`${name}: `, ...prose(error.message));
      });
    return { figure, loaded };
  }

  seek(row, play = false) {
    const { rows, fps } = this.details;
    this.seconds = (Math.max(0, Math.min(rows - 1, row)) + 0.5) / fps;
    this.isPlaying = this.wantsToPlay = play;
    byId("play").textContent = play ? "Pause" : "Play";
    for (const video of this.videos) {
      video.currentTime = this.seconds;
      if (play) video.play().catch(() => {}); // A pause may come first.
      else video.pause();
    }
    this.draw();
  }

  keep(ends) {
    this.timeline.keep(ends);
    this.timeline.show(this.row);
  }

  toggle() {
    this.seek(this.row, !this.wantsToPlay);
  }

  tick(now, before = now) {
    if (this.signal.aborted) return this.videos.forEach((video) => video.pause());
    if (this.isPlaying) {
      const [speed, [lead]] = [Number(byId("speed").value), this.videos];
      this.seconds = lead ? lead.currentTime : this.seconds + (speed * (now - before)) / 1000;
      for (const video of this.videos) {
        // One that lags runs a little faster, since a jump would stall it.
        const lag = this.seconds - video.currentTime;
        const rate = speed * (1 + Math.max(-0.5, Math.min(0.5, Math.round(lag * 40) / 10)));
        if (video.playbackRate !== rate) video.playbackRate = rate;
      }
      if (lead?.ended || this.seconds * this.details.fps >= this.details.rows) this.seek(0, true);
    }
    this.draw();
    requestAnimationFrame((next) => this.tick(next, now));
  }

  draw() {
    const { rows, fps } = this.details;
    const row = Math.min(rows - 1, Math.floor(this.seconds * fps));
    if (row === this.row) return;
    this.plots.show((this.row = row));
    this.timeline.show(row);
    this.onRow(row);
  }
}
