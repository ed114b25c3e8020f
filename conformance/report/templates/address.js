// The address holds all that the reader has chosen. A control changes the address, and the page follows that.
const PAIR = ["compare", "left", "right"];
const chosen = () => Object.fromEntries(location.hash.includes("=") ? new URLSearchParams(location.hash.slice(1)) : []);
/** By address, what had the focus when the reader left it for another. */
const focused = new Map();
let drawn = {};
let typing = false;

function split({ on, ...choices }) {
  const part = inPair => Object.entries({ target: on, ...choices })
    .filter(([name, value]) => value && PAIR.includes(name) === inPair).sort();
  return { filters: part(false), pair: part(true) };
}

/** Draws only the part that has changed, so that open cases stay open. */
function follow() {
  const now = split(chosen());
  const changed = part => JSON.stringify(now[part]) !== JSON.stringify(drawn[part]);
  if (changed("filters")) showFilters(Object.fromEntries(now.filters));
  if (changed("pair")) compareTargets(Object.fromEntries(now.pair));
  drawn = now;
}

function showFilters(filters) {
  for (const control of byId("filters").querySelectorAll("[name]")) {
    const value = filters[control.name] ?? "";
    if (control.value === value) continue;
    if (control.options && ![...control.options].some(option => option.value === value)) {
      control.append(make("option", { value }, value));
    }
    control.value = value;
  }
  byId("one-case").hidden = !filters.case;
  byId("one-case").querySelector("b").textContent = filters.case ?? "";
  listCases(filters);
  if (filters.case) byId("list").querySelector("details")?.setAttribute("open", "");
}

/** Each choice is one step of Back, and so is a whole word that is typed. */
function choose(changes, byKeys = false) {
  const { filters, pair } = split({ ...chosen(), ...changes });
  const address = `#${new URLSearchParams([...filters, ...pair]).toString() || "cases"}`;
  if (address !== location.hash) history[byKeys && typing ? "replaceState" : "pushState"](null, "", address);
  typing = byKeys;
  follow();
}

function focusOn(element) {
  element.focus({ preventScroll: true });
  element.scrollIntoView({ block: "nearest" });
}

function goToChoice() {
  const { filters, pair } = drawn;
  if (!filters.length && !pair.length) return;
  byId(filters.length ? "filters" : "compare").scrollIntoView();
  focusOn(filters.length ? byId("list").querySelector("[open] summary") ?? byId("count") : byId("pair").elements.compare);
}

for (const select of byId("filters").querySelectorAll("select")) {
  const values = table[select.name === "cause" ? "causes" : select.name].values.flat().filter(Boolean);
  select.append(...[...new Set(values)].sort().map(value => make("option", { value }, value)));
}
const noFilters = () => Object.fromEntries(drawn.filters.map(([name]) => [name, ""]));
for (const form of document.forms) {
  form.addEventListener("submit", event => event.preventDefault());
  form.addEventListener("input", ({ target }) =>
    choose({ ...form.id === "filters" && { case: "" }, ...Object.fromEntries(new FormData(form)) }, target.name === "q"));
}
byId("clear").addEventListener("click", () => choose(noFilters()));
byId("one-case").querySelector("button").addEventListener("click", () => {
  if (history.state?.byLink) return history.back();
  choose({ case: "" });
  focusOn(byId("count"));
});

addEventListener("click", event => {
  const link = event.target.closest("a[href^='#']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (!link.hash.includes("=")) {  // a section: the choices stay as they are
    const heading = byId(link.hash.slice(1)).querySelector("h2");
    heading.tabIndex = -1;
    heading.focus();
    return heading.scrollIntoView();
  }
  const address = [link.hash, new URLSearchParams(drawn.pair).toString()].filter(Boolean).join("&");
  if (address !== location.hash) {
    focused.set(location.hash, link);
    history.pushState({ byLink: true }, "", address);
  }
  typing = false;
  follow();
  goToChoice();
});
addEventListener("popstate", () => {
  const earlier = focused.get(location.hash);
  focused.delete(location.hash);
  typing = false;
  follow();
  if (earlier?.isConnected) focusOn(earlier);
  else if (!document.activeElement.form) goToChoice();
});
follow();
goToChoice();
