// Building elements. Strings only ever become text nodes, so a peer's text cannot become markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter((child) => child != null && child !== false));
  return element;
}

export const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const empty = (text) => html("p", { class: "empty" }, text);

// An unchanged panel is left alone, which keeps a selection or an open tooltip in it.
export function show(id, ...children) {
  const target = document.getElementById(id);
  const fresh = fill(target.cloneNode(false), {}, children);
  if (!fresh.isEqualNode(target)) target.replaceChildren(...fresh.childNodes);
}
