// Text from the data only ever becomes a text node.
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const byId = (id) => document.getElementById(id);

export const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

export const number = (value) =>
  value.toLocaleString("en", Math.abs(value) >= 1000 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 });

export const counted = (count, one, many = `${one}s`) => `${count.toLocaleString("en")} ${count === 1 ? one : many}`;

// Our messages put settings and commands between backticks. Never give it a user's words.
export const prose = (text) => text.split("`").map((piece, place) => (place % 2 ? element("code", {}, piece) : piece));

// A name that may wrap after its dots and slashes, and so is never cut off.
export const wrapping = (name) => name.split(/(?<=[./_])/).flatMap((piece) => [piece, element("wbr")]);

export function report(error) {
  if (error?.name === "AbortError") return;
  byId("problem").hidden = !error;
  byId("problem").replaceChildren(...prose(error?.message ?? ""));
}

export async function ask(what, parameters, options = {}) {
  const given = Object.entries(parameters).filter(([, value]) => value);
  const response = await fetch(`api/${what}?${new URLSearchParams(given)}`, options).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The server does not answer. Is it still running?");
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

export async function post(what, dataset, value) {
  const body = JSON.stringify(value);
  // A small request outlives the tab. Browsers refuse that for a large one.
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body, keepalive: body.length < 2000 };
  return (await ask(what, { dataset }, options)).json();
}

export function badges(row) {
  const badge = (kind, ...words) => element("span", { className: `badge ${kind}` }, ...words);
  return [
    row.fault && badge("out", "rejected"),
    row.left_out && badge("out", ...prose(row.left_out)),
    row.verdict === "keep" && badge("kept", "kept in review"),
    row.corrected !== null && badge("kept", "corrected"),
    row.trim && badge("kept", "trimmed"),
    ...row.flags.map((flag) => badge("flag", flag)),
    row.copy_of && badge("plain", `copy of ${row.copy_of.split("/").at(-1)}`),
    row.split !== "train" && badge("plain", row.split),
  ].filter(Boolean);
}
