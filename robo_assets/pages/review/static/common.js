// Text from the data only ever becomes a text node.
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const byId = (id) => document.getElementById(id);

export const number = (value) =>
  value.toLocaleString("en", Math.abs(value) >= 1000 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 });

export async function ask(what, parameters, options = {}) {
  const given = Object.entries(parameters).filter(([, value]) => value);
  const response = await fetch(`api/${what}?${new URLSearchParams(given)}`, options).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The server does not answer. Is it still running?");
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}
