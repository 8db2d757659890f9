// Builds elements. Text goes in as text nodes, so a user's name is never read as HTML.

const SVG = "http://www.w3.org/2000/svg";

export const byId = (id) => document.getElementById(id);

export function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

export function html(tag, attributes = {}, ...children) {
  const element = setAttributes(document.createElement(tag), attributes);
  element.append(...children);
  return element;
}

export function svg(tag, attributes = {}, ...children) {
  const element = setAttributes(document.createElementNS(SVG, tag), attributes);
  element.append(...children);
  return element;
}

export function button(onClick, ...children) {
  const element = html("button", { type: "button" }, ...children);
  element.onclick = onClick;
  return element;
}

export function swatch(colour, kind = "") {
  const element = html("span", { class: `ex-swatch ${kind}` });
  element.style.color = colour;
  return element;
}
