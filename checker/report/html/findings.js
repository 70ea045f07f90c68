// The runs of a dim that ranks hold, each with the coordinates of those ranks: [start, end, "tp=1"].
function piecesOfDim(size, cuts, {axes, sizes}) {
  const lengths = cuts.map(([axis]) => sizes[axis]);
  return Array.from({length: lengths.reduce((a, b) => a * b, 1)}, (_, member) => {
    const coordinates = [];
    coordinatesOf(lengths, member).forEach((at, index) => coordinates[cuts[index][0]] = at);
    const name = cuts.map(([axis]) => `${axes[axis]}=${coordinates[axis]}`).join(" ");
    return heldRuns(size, cuts, sizes, coordinates).map(run => [...run, name]);
  }).flat();
}

// The same for some dims that are laid along one side of the map, as shares of that side. A dim
// whose pieces would be too thin to see is left out.
function piecesOfSide(shape, cuts, dims, mesh, most) {
  let repeats = 1;
  return dims.map(dim => {
    const pieces = cuts[dim]?.length ? piecesOfDim(shape[dim], cuts[dim], mesh) : [];
    const [size, outer] = [shape[dim], repeats];
    repeats *= size;
    if (!pieces.length || pieces.length * outer > most) return [];
    return Array.from({length: outer}, (_, index) => pieces.map(([start, end, name]) =>
      [(index + start / size) / outer, (index + end / size) / outer, name])).flat();
  }).filter(pieces => pieces.length);
}

function heatSection({tensor, heat}, mesh) {
  const {shape, rows, columns, errors, bound, cuts} = heat;
  const across = shape.at(-1) ?? 1;
  const down = shape.reduce((a, b) => a * b, 1) / across;
  const [mapWidth, mapHeight] = [WIDTH - 100, Math.max(120, Math.min(420, 60 * rows))];
  const [width, height] = [mapWidth / columns, mapHeight / rows];
  const leading = shape.slice(0, -1).map((_, dim) => dim);
  const sideways = piecesOfSide(shape, cuts, shape.length ? [shape.length - 1] : [], mesh, 128);
  const downward = piecesOfSide(shape, cuts, leading, mesh, 64);
  const owners = (pieces = [], most) => ({
    title: "",
    ticks: pieces.length > most ? [] : pieces.map(([start, end, name]) => [(start + end) / 2, name]),
  });
  const axes = {
    x: numberAxis(`index in dim ${Math.max(shape.length - 1, 0)}`, 0, across, {whole: true, count: 10}),
    y: numberAxis(leading.length > 1 ? `dims 0 to ${leading.length - 1}, flattened` : leading.length ? "index in dim 0" : "",
                  0, down, {whole: true}),
    top: owners(sideways[0], 16),
    right: owners(downward[0], 24),
  };
  const span = (size, parts, index) => `${Math.floor(size * index / parts)}:${Math.floor(size * (index + 1) / parts)}`;
  const hint = `[${shape.join(", ")}], with the last dim across and the others down.` +
      (sideways.length + downward.length ? " Dark lines part the ranks' pieces." : "");
  const drawing = figure(mapWidth, mapHeight, axes, hint, (x, y) => {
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
  for (const [start] of sideways.flat()) if (start > 0) drawing.box("#1d2733", start * mapWidth - 1.5, 0, 3, mapHeight);
  for (const [start] of downward.flat()) if (start > 0) drawing.box("#1d2733", 0, start * mapHeight - 1.5, mapWidth, 3);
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

// A row for each call of a real job: the hosts of the ranks that wait in it, and of those awaited.
function jobWaitSection({jobWaits, moreWaits}) {
  const boxes = hosts => element("div", {className: "hosts"}, ...hosts.map(({host, ranks, blamed}) =>
    element("div", {className: blamed ? "wait" : "wait ended"}, element("b", {}, host || "host not known"), ranks)));
  const rows = jobWaits.flatMap(({waiters, call, awaited}) => [
    boxes(waiters),
    element("p", {className: "link"}, `in ${call}`),
    awaited.length ? boxes(awaited) : element("p", {className: "quiet"}, "not known"),
  ]);
  return section("waits", "Who waits for whom", element("div", {className: "byHost"}, ...rows),
                 moreWaits ? element("p", {className: "quiet"}, `Ranks wait in ${moreWaits} more calls.`) : "");
}

function findingSections(result) {
  return result.findings.flatMap(finding => [
    ...finding.waits ? [waitSection(finding)] : [],
    ...finding.jobWaits ? [jobWaitSection(finding)] : [],
    ...finding.heat ? [heatSection(finding, result)] : [],
  ]);
}
