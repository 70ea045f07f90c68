function heatSection({tensor, heat}) {
  const {shape, rows, columns, errors, bound} = heat;
  const across = shape.at(-1) ?? 1;
  const down = shape.reduce((a, b) => a * b, 1) / across;
  const width = Math.min(28, Math.floor(WIDTH / columns));
  const height = Math.max(3, Math.min(28, Math.floor(160 / rows)));
  const span = (size, parts, index) => `${Math.floor(size * index / parts)}:${Math.floor(size * (index + 1) / parts)}`;
  const hint = `[${shape.join(", ")}], with the last dim across and the others down.`;
  const drawing = figure(columns * width, rows * height, hint, (x, y) => {
    const [row, column] = [Math.floor(y / height), Math.floor(x / width)];
    const error = errors[row * columns + column];
    if (error === undefined) return "";
    return `rows ${span(down, rows, row)}, columns ${span(across, columns, column)}: ` +
        (error === null ? "not finite" : `off by ${error.toPrecision(3)}`);
  });
  const worst = largest(errors);
  const shade = error => `hsl(4 80% ${82 - 47 * error / worst}%)`;
  errors.forEach((error, cell) => {
    const colour = error === null ? "black" : error <= bound ? "#dfe9e3" : shade(error);
    drawing.box(colour, cell % columns * width, Math.floor(cell / columns) * height, width - 0.5, height - 0.5);
  });
  const keys = {"within rounding": "#dfe9e3"};
  if (worst > bound) keys[`off by up to ${worst.toPrecision(3)}`] = shade(worst);
  if (errors.includes(null)) keys["not finite"] = "black";
  return section("heat", `Where ${tensor} differs`, legend(keys), drawing.node);
}

function waitSection({waits}) {
  const arrow = words => element("p", {className: "arrow"}, words);
  const most = 12;
  if (waits.length > most) {
    waits = [...waits.slice(0, most - 2), {ranks: `${waits.length - most + 1} more ranks`, call: "turn"}, waits.at(-1)];
  }
  const steps = waits.flatMap(({ranks, call}, index) => [
    element("div", {className: call ? "wait" : "wait ended"}, element("b", {}, ranks),
            call ? ` in ${call}` : " ended without making the call"),
    call ? arrow(index + 1 < waits.length ? "\u2193 waits for" : `\u21BA waits for ${waits[0].ranks}`) : "",
  ]);
  return section("waits", "Who waits for whom", ...steps);
}

function findingSections(result) {
  return result.findings.flatMap(finding => [
    ...finding.waits ? [waitSection(finding)] : [],
    ...finding.heat ? [heatSection(finding)] : [],
  ]);
}
