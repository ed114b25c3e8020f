"use strict";

/** Make an element. Strings become text nodes, so nothing from a run is ever read as markup. */
function make(tag, attributes = {}, ...children) {
  const isSvg = ["svg", "path", "rect", "text", "circle", "title"].includes(tag);
  const element = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.filter(child => child));
  return element;
}

/** Draw a plot. Its points are evenly spaced, since neighbouring inputs may be one ulp or many steps apart. */
function drawPlot(plot, wide = false) {
  const [width, height, left, right, top, bottom] = [wide ? 1024 : 480, wide ? 280 : 220, 62, 36, 26, 40];
  const series = Object.entries(plot.series);
  const finite = series.flatMap(([, values]) => values).filter(Number.isFinite);
  const low = Math.min(...finite, ...(plot.kind === "bars" ? [0] : []));
  const high = Math.max(...finite);
  const slot = (width - left - right) / plot.x.length;
  const x = index => left + (index + 0.5) * slot;
  const y = value => height - bottom - (high > low ? (value - low) / (high - low) : 0.5) * (height - top - bottom);
  const label = (text, x, y, anchor = "middle") => make("text", { x, y, "text-anchor": anchor }, String(text));

  const svg = make("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": plot.title });
  svg.append(make("path", { class: "axis", d: `M${left} ${top}V${height - bottom}H${width - right}` }));
  if (finite.length) {
    const spacing = 10 * Math.ceil((high - low) / 80);
    const levels = [];
    for (let level = Math.ceil(low / spacing) * spacing; wide && level <= high; level += spacing) levels.push(level);
    for (const level of levels) svg.append(make("path", { class: "axis", d: `M${left} ${y(level)}H${width - right}` }));
    for (const value of levels.length > 1 ? levels : [low, high]) {
      svg.append(label(+value.toPrecision(4), left - 6, y(value) + 4, "end"));
    }
  }
  const longest = Math.max(...plot.x.map(value => String(value).length));
  const every = Math.ceil((longest * 6.5 + 10) / slot);
  plot.x.forEach((value, index) => index % every || svg.append(label(value, x(index), height - bottom + 14)));
  svg.append(label(plot.x_label, (left + width - right) / 2, height - 6));

  series.forEach(([name, values], order) => {
    const style = `series-${order % 3}`;
    let path = "";
    values.forEach((value, index) => {
      const tip = make("title", {}, `${plot.names?.[index] ?? plot.x[index]}: ${name} ${value}`);
      if (!Number.isFinite(value)) {
        svg.append(make("text", { x: x(index), y: top + 10 * order, "text-anchor": "middle" }, "×", tip));
      } else if (plot.kind === "bars") {
        const box = { x: x(index) - slot * 0.4, y: y(value), width: slot * 0.8, height: Math.max(y(low) - y(value), 0) };
        svg.append(make("rect", { class: "bar", ...box }, tip), label(value, x(index), y(value) - 4));
      } else {
        const pen = Number.isFinite(values[index - 1]) ? "L" : "M";
        const flat = plot.kind === "steps" ? slot / 2 : 0;
        path += `${pen}${x(index) - flat} ${y(value)}h${2 * flat}`;
        svg.append(make("circle", { class: style, cx: x(index), cy: y(value), r: 1.5 }, tip));
      }
    });
    if (plot.kind === "bars") return;
    const key = left + 130 * order;
    svg.append(make("path", { class: style, d: `${path}M${key} 8h24` }), label(name, key + 30, 12, "start"));
  });
  const gaps = finite.length < series.length * plot.x.length ? " (× is NaN or infinite)" : "";
  return make("figure", {}, make("figcaption", {}, plot.title + gaps), svg);
}

for (const holder of document.querySelectorAll("[data-plots]")) {
  holder.append(...JSON.parse(holder.dataset.plots).map(plot => drawPlot(plot, "wide" in holder.dataset)));
}
