// Elements are built from nodes and strings, never from markup, so a name always stays text.

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value != null) element.setAttribute(name, value);
  }
  element.append(...children.flat().filter((child) => child != null && child !== false));
  return element;
}

export const html = (tag, attributes = {}, ...children) =>
  build(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Make the children of `parent` equal to `wanted`. Nodes stay, and so do focus and selection. */
export function update(parent, ...wanted) {
  wanted = wanted.flat().filter(Boolean);
  wanted.forEach((node, index) => {
    const old = parent.childNodes[index];
    if (typeof node === "string") node = document.createTextNode(node);
    if (!old) parent.append(node);
    else if (old.nodeName !== node.nodeName) old.replaceWith(node);
    else if (old.nodeType === Node.TEXT_NODE) old.data === node.data || (old.data = node.data);
    else {
      for (const name of old.getAttributeNames())
        node.hasAttribute(name) || old.removeAttribute(name);
      for (const { name, value } of node.attributes) {
        if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      }
      update(old, [...node.childNodes]);
    }
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

/** Redraw `section` so that a link which has the focus keeps it, wherever its row goes. */
export function keepingFocus(section, redraw) {
  const address = section.contains(document.activeElement) && document.activeElement.href;
  redraw();
  const link = address && [...section.querySelectorAll("a")].find((a) => a.href === address);
  if (link && document.activeElement.href !== address) link.focus({ preventScroll: true });
}

/** The reader's choices stand in the address, so that they can be shared and outlive Back. */
export const chosen = (name) => new URLSearchParams(location.search).get(name);

export function choose(name, value) {
  const query = new URLSearchParams(location.search);
  if (value) query.set(name, value);
  else query.delete(name);
  history.replaceState(null, "", `?${query}`);
}

export function table(headings, rows) {
  const head = html(
    "tr",
    {},
    headings.map((heading) => html("th", { scope: "col" }, heading)),
  );
  const body = rows.map((cells) =>
    html(
      "tr",
      {},
      cells.map((cell) => html("td", {}, cell)),
    ),
  );
  return html("table", {}, html("thead", {}, head), html("tbody", {}, body));
}
