// Two targets side by side, for one op.
const wasCompared = where("verdict", verdict => !["unsupported", "not_run"].includes(verdict));

/** By op, then by target, then by case, the row of each result that was compared. */
const compared = new Map();
for (const row of allRows.filter(wasCompared)) {
  const within = (map, key) => map.get(key) ?? map.set(key, new Map()).get(key);
  within(within(compared, field("op", row)), field("target", row)).set(field("case", row), row);
}

/** Fill a select, and choose `wanted` if it is there. Returns what is chosen. */
function offer(select, values, wanted) {
  select.replaceChildren(...values.map(value => make("option", { value }, value)));
  return (select.value = values.includes(wanted) ? wanted : values[0]);
}

function compareTargets(wanted) {
  const controls = byId("pair").elements;
  const ops = [...compared.keys()].filter(op => compared.get(op).size > 1).sort();
  if (!ops.length) return byId("sides").replaceChildren("No op ran on two targets.");
  const byTarget = compared.get(offer(controls.compare, ops, wanted.compare ?? "quantize"));
  const targets = [...byTarget.keys()].sort();
  const left = offer(controls.left, targets, wanted.left);
  const others = targets.filter(target => target !== left);
  const names = [left, offer(controls.right, others, wanted.right ?? others.at(-1))];
  const sides = names.map(name => byTarget.get(name));

  const pairs = [...sides[0]].filter(([name]) => sides[1].has(name)).map(([name, row]) => [row, sides[1].get(name)]);
  const apart = pairs.filter(([a, b]) => !field("outputs", a) || field("outputs", a) !== field("outputs", b));
  const only = names.map((name, side) => `${figure(sides[side].size - pairs.length)} only on ${name}`).join(" and ");
  const same = `The outputs are identical in ${figure(pairs.length - apart.length)} of the ${figure(pairs.length)} cases that ran on both`;
  const causes = [...new Set(pairs.flat().flatMap(row => field("causes", row)))].sort();
  const met = (cause, side) => pairs.filter(pair => field("causes", pair[side]).includes(cause)).length;
  const outcome = row => make("a", { href: linkTo(row) },
    verdictBadge(field("verdict", row)), " ", make("span", { class: "muted" }, field("causes", row).join(" + ")));
  byId("sides").replaceChildren(
    make("p", {}, make("b", {}, same), `; ${only}.`),
    drawTable(["cases with the cause", ...names], causes.map(cause => [cause, ...[0, 1].map(side => `${met(cause, side) || "–"}`)])),
    apart.length ? make("details", {}, make("summary", {}, `The ${figure(apart.length)} cases that are not identical`),
      drawTable(["case", ...names], apart.map(pair => [field("case", pair[0]), ...pair.map(outcome)]))) : "");
}

function drawTable(headers, rows) {
  const head = make("thead", {}, make("tr", {}, ...headers.map(text => make("th", { scope: "col" }, text))));
  const body = rows.map(cells => make("tr", {}, ...cells.map(cell => make("td", {}, cell))));
  return rows.length ? make("div", { class: "scroll" }, make("table", {}, head, ...body)) : "";
}
