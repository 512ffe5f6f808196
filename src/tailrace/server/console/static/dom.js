// Builds elements. Strings only ever become text nodes or attribute values, never markup.

const SVG = "http://www.w3.org/2000/svg";
const PROPERTIES = new Set(["value", "checked", "selected"]);

function build(element, attributes, children) {
  fill(element, children);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (PROPERTIES.has(name)) element[name] = value;
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  return element;
}

/** `h("p.muted", {title}, "text", [more])`. Children that are null, false or empty are skipped. */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  return build(element, attributes, children);
}

export const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS(SVG, tag), attributes, children);

export function fill(element, ...children) {
  const fragment = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) if (child || child === 0) fragment.append(child);
  element.replaceChildren(fragment);
  return element;
}

const drawn = new WeakMap();

/** Redraws only when `state` has changed, so that polling disturbs no focus or selection. */
export function update(element, state, draw) {
  const key = JSON.stringify(state);
  if (drawn.get(element) !== key) fill(element, draw());
  drawn.set(element, key);
}

export const link = (page, parameters) => `#${page}?${new URLSearchParams(parameters)}`;

/** The second click of a double click does nothing, so that nothing is done twice. */
export function button(selector, text, act, attributes = {}) {
  const onclick = (event) => event.detail < 2 && act(event);
  return h(`button${selector}`, { type: "button", onclick, ...attributes }, text);
}

export const field = (label, control) => h("label.field", {}, h("span", {}, label), control);

/** `options` are pairs of a value and its label. */
export function select(options, value, onchange, attributes = {}) {
  const items = options.map(([value, label]) => h("option", { value }, label));
  return h("select", { ...attributes, value, onchange: (e) => onchange(e.target.value) }, items);
}

export const heading = (title, lead, ...aside) =>
  h(
    "div.heading",
    {},
    h("div", {}, h("h1", { tabindex: -1 }, title), h("p.muted", {}, lead)),
    aside,
  );

export const empty = (title, ...advice) => h("div.empty", {}, h("h2", {}, title), advice);

export const problem = ({ message, hint }, ...actions) =>
  h(
    "div.notice.bad",
    { role: "alert" },
    h("div", {}, message, hint && h("p.hint", {}, hint)),
    actions,
  );

/** A box that scrolls, which the keyboard must be able to reach. */
export const scroller = (selector, label, ...children) =>
  h(`div.scroll${selector}`, { tabindex: 0, role: "region", "aria-label": label }, children);

export const table = (head, rows) =>
  h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, rows));

/** Gives a check that holds until the next one is taken, so that a late answer can be dropped. */
export function turns() {
  let latest = 0;
  return () => {
    const mine = ++latest;
    return () => mine === latest;
  };
}

/** Browsers may refuse storage, and the console works without it. */
export const storage = (area) => ({
  get(name, fallback) {
    try {
      return JSON.parse(area().getItem(`tailrace.1.${name}`)) ?? fallback;
    } catch {
      return fallback;
    }
  },
  set(name, value) {
    try {
      area().setItem(`tailrace.1.${name}`, JSON.stringify(value));
    } catch {
      // It is full, or switched off.
    }
  },
});

export const stored = storage(() => localStorage);
