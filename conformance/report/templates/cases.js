// The list of cases.
const PAGE = 100;
const SEARCHED = ["case", "op", "target", "verdict", "causes", "api", "message"];
const byId = id => document.getElementById(id);
const { table, environments, terms } = JSON.parse(byId("index").textContent);
const field = (name, row, columns = table) => columns[name].values[columns[name].rows[row]];
const allRows = [...table.case.rows.keys()];
const figure = number => number.toLocaleString("en");
const linkTo = row => "#" + new URLSearchParams({ case: field("case", row), on: field("target", row) });
const badge = (style, word, text = word) => make("span", { class: style, title: terms[word] ?? "" }, text);
const verdictBadge = verdict => badge(`badge ${verdict}`, verdict, verdict.replace("_", " "));
let matches = [];
let details;

function unpackDetails() {
  const bytes = Uint8Array.from(atob(byId("details").textContent), letter => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

/** A test of rows that looks at each distinct value of a column only once. */
function where(name, accepts) {
  const accepted = table[name].values.map(accepts);
  return row => accepted[table[name].rows[row]];
}

function listCases(filters) {
  const tests = ["op", "target", "verdict", "status", "case"]
    .filter(name => filters[name])
    .map(name => where(name, value => value === filters[name]));
  if (filters.cause) tests.push(where("causes", names => names.includes(filters.cause)));
  for (const word of (filters.q ?? "").toLowerCase().split(/\s+/).filter(Boolean)) {
    const columns = SEARCHED.map(name => where(name, value => String(value).toLowerCase().includes(word)));
    tests.push(row => columns.some(test => test(row)));
  }
  const isNew = row => field("status", row) === "new";
  matches = allRows
    .filter(row => tests.every(test => test(row)))
    .sort((a, b) => isNew(b) - isNew(a) || field("beyond", b) - field("beyond", a));
  byId("count").textContent = `${figure(matches.length)} of ${figure(allRows.length)} results`;
  byId("list").replaceChildren();
  showMore();
}

/** Returns the first of the rows that it adds. */
function showMore() {
  const shown = byId("list").children;
  const rows = matches.slice(shown.length, shown.length + PAGE).map(drawRow);
  byId("list").append(...rows);
  byId("more").hidden = shown.length >= matches.length;
  return rows[0];
}

function drawRow(row) {
  const status = field("status", row);
  const summary = make("summary", {},
    verdictBadge(field("verdict", row)),
    make("span", {}, field("case", row)),
    make("b", {}, field("target", row)),
    ...field("marks", row).map(mark => badge("badge mark", mark)),
    status && badge(`status ${status}`, status),
    make("span", { class: "muted" }, field("causes", row).join(" + ")));
  const element = make("details", { class: "row" }, summary);
  const fill = async () => element.append(...drawDetails(row, await (details ??= unpackDetails())));
  element.addEventListener("toggle", fill, { once: true });
  return element;
}

function drawDetails(row, columns) {
  const value = name => field(name, row, columns);
  const code = text => text && make("pre", {}, text);
  const capital = word => word[0].toUpperCase() + word.slice(1).replace("_", " ");
  const words = [field("verdict", row), ...field("marks", row), ...value("extent").includes("step") ? ["step"] : []];
  const facts = [
    ["Result", code(value("difference"))],
    ["Inputs", code(value("inputs"))],
    ["Extent", value("extent")],
    ["Bound", value("bound")],
    ...value("causes").map(([kind, name, description, advice]) => [capital(kind), `${name}: ${description} ${advice}`]),
    ...value("notes").map(note => ["Note", note]),
    ["Measured", Object.entries(value("metrics")).map(pair => pair.join(" = ")).join(", ")],
    ["Params", value("params")],
    ["API", field("api", row)],
    ["Environment", environments[field("target", row)]],
    ["Reproduce", code(value("command"))],
    ["stderr", code(value("stderr"))],
    ["Words", words.map(word => `${capital(word)}: ${terms[word]}`).join(" ")],
    ["Link", make("a", { href: linkTo(row) }, "this case")],
  ].filter(([, content]) => content);
  return [
    make("dl", {}, ...facts.flatMap(([name, content]) => [make("dt", {}, name), make("dd", {}, content)])),
    make("div", { class: "plots" }, ...value("plots").map(plot => drawPlot(plot))),
  ];
}

byId("more").addEventListener("click", () => showMore().querySelector("summary").focus());
