// A tile's picture: a strip of frames from all through its episode, which the style sheet steps through.
import { ask, clamp, element, prose } from "./common.js";

const FRAMES = 16;
// The server decodes video for each, and marks must not wait behind them.
const AT_ONCE = 3;

const waiting = new Map();
let loading = 0;

// Only what is on the screen is fetched, so scrolling past a thousand tiles costs nothing.
const watcher = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    if (isIntersecting) waiting.set(target, target.address);
    else waiting.delete(target);
  }
  loadMore();
});

export function thumbnail(address) {
  const box = element("div", { className: "thumbnail", address });
  box.addEventListener("pointermove", (event) => {
    const { left, width } = box.getBoundingClientRect();
    box.style.setProperty("--frame", clamp(Math.floor(((event.clientX - left) / width) * FRAMES), 0, FRAMES - 1));
  });
  watcher.observe(box);
  return box;
}

export function forget(box) {
  watcher.unobserve(box);
  waiting.delete(box);
}

function loadMore() {
  for (const [box, address] of waiting) {
    if (loading >= AT_ONCE) return;
    forget(box);
    loading += 1;
    load(box, address).finally(() => {
      loading -= 1;
      loadMore();
    });
  }
}

async function load(box, address) {
  let url = "";
  try {
    url = URL.createObjectURL(await (await ask("thumbnail", address)).blob());
    const strip = element("img", { src: url, alt: "", draggable: false });
    await strip.decode();
    box.style.setProperty("--shape", strip.naturalWidth / FRAMES / strip.naturalHeight);
    box.append(element("div", { className: "window" }, strip), element("div", { className: "progress" }));
  } catch (error) {
    box.append(element("p", {}, ...prose(error.message)));
  } finally {
    URL.revokeObjectURL(url);
  }
}
