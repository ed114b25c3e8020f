const PAGE = 100;
const SEARCHED = ["case", "target", "causes", "api", "difference"];
const { table, causes, environments } = JSON.parse(document.getElementById("data").textContent);
const [form, list, more] = ["filters", "list", "more"].map(id => document.getElementById(id));
const field = (name, row) => table[name].values[table[name].rows[row]];
let matches = [];

/** A test of rows that looks at each distinct value of a column only once. */
function where(name, accepts) {
  const accepted = table[name].values.map(accepts);
  return row => accepted[table[name].rows[row]];
}

function filter(query) {
  const exact = { op: "op", target: "target", on: "target", verdict: "verdict", status: "status", case: "case" };
  const tests = Object.entries(exact)
    .filter(([key]) => query.get(key))
    .map(([key, name]) => where(name, value => value === query.get(key)));
  if (query.get("cause")) tests.push(where("causes", names => names.includes(query.get("cause"))));
  for (const word of (query.get("q") ?? "").toLowerCase().split(/\s+/).filter(Boolean)) {
    const columns = SEARCHED.map(name => where(name, value => String(value).toLowerCase().includes(word)));
    tests.push(row => columns.some(test => test(row)));
  }
  matches = [...table.case.rows.keys()].filter(row => tests.every(test => test(row)));
  document.getElementById("count").textContent =
    `${matches.length.toLocaleString("en")} of ${table.case.rows.length.toLocaleString("en")} results`;
  list.replaceChildren();
  showMore();
  if (query.get("case")) list.querySelector("details")?.setAttribute("open", "");
}

function showMore() {
  list.append(...matches.slice(list.children.length, list.children.length + PAGE).map(drawRow));
  more.hidden = list.children.length >= matches.length;
}

function drawRow(row) {
  const verdict = field("verdict", row);
  const status = field("status", row);
  const summary = make("summary", {},
    make("span", { class: `badge ${verdict}` }, verdict.replace("_", " ")),
    make("span", {}, field("case", row)),
    make("b", {}, field("target", row)),
    !field("native", row) && make("span", { class: "badge composed" }, "not native"),
    field("partial", row) && make("span", { class: "badge composed" }, "partly checked"),
    status && make("span", { class: `status ${status}` }, status),
    make("span", { class: "muted" }, field("causes", row).join(" + ")));
  const details = make("details", { class: "row" }, summary);
  details.addEventListener("toggle", () => details.append(...drawDetails(row)), { once: true });
  return details;
}

function drawDetails(row) {
  const value = name => field(name, row);
  const pairs = object => Object.entries(object).map(([key, item]) => `${key} = ${JSON.stringify(item)}`).join(", ");
  const link = "#" + new URLSearchParams({ case: value("case"), on: value("target") });
  const named = value("explanation").filter(name => Object.hasOwn(causes, name));
  const facts = [
    ["Result", value("difference") && make("pre", {}, value("difference"))],
    ["Extent", value("extent")],
    ["Bound", value("bound")],
    ...named.map(name => [causes[name].fault ? "Fault" : "Convention",
      `${name}: ${causes[name].description} ${causes[name].advice}`]),
    ...value("notes").map(note => ["Note", note]),
    ["Measured", pairs(value("metrics"))],
    ["Params", pairs(value("params"))],
    ["API", value("api")],
    ["Environment", environments[value("target")]],
    ["Reproduce", value("commandHead") && make("pre", {}, value("commandHead") + value("commandTail"))],
    ["stderr", value("stderr") && make("pre", {}, value("stderr"))],
    ["Link", make("a", { href: link }, "this case")],
  ].filter(([, content]) => content);
  return [
    make("dl", {}, ...facts.flatMap(([name, content]) => [make("dt", {}, name), make("dd", {}, content)])),
    make("div", { class: "plots" }, ...value("plots").map(plot => drawPlot(plot))),
  ];
}

function followAddress() {
  if (!location.hash.includes("=")) return false;
  const query = new URLSearchParams(location.hash.slice(1));
  for (const control of form.elements) if (control.name) control.value = query.get(control.name) ?? "";
  filter(query);
  document.getElementById("cases").scrollIntoView();
  return true;
}

function followForm() {
  const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  history.replaceState(null, "", `#${query.toString() || "cases"}`);
  filter(query);
}

for (const select of form.querySelectorAll("select")) {
  const values = table[select.name === "cause" ? "causes" : select.name].values.flat().filter(Boolean);
  select.append(...[...new Set(values)].sort().map(value => make("option", { value }, value)));
}
form.addEventListener("input", followForm);
form.addEventListener("reset", () => setTimeout(followForm));
form.addEventListener("submit", event => event.preventDefault());
more.addEventListener("click", showMore);
addEventListener("hashchange", followAddress);
// A link to the address that is already shown changes nothing, but should still lead to the list.
addEventListener("click", event => event.target.closest("a")?.hash === location.hash && followAddress());
if (!followAddress()) filter(new URLSearchParams());
