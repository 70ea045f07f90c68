function coordinatesOf(sizes, rank) {
  const coordinates = [];
  for (let axis = sizes.length - 1; axis >= 0; rank = Math.floor(rank / sizes[axis--])) {
    coordinates[axis] = rank % sizes[axis];
  }
  return coordinates;
}

// Of the indices in `runs`, the [start, end) runs that stand at positions `from` to `until`.
function runsAt(runs, from, until) {
  let passed = 0;
  return runs.flatMap(([start, end]) => {
    const run = [start + Math.max(0, from - passed), Math.min(end, start + until - passed)];
    passed += end - start;
    return run[0] < run[1] ? [run] : [];
  });
}

// As `piece_segments` in core/placement.cpp.
function heldRuns(size, cuts, sizes, coordinates) {
  return cuts.reduce((runs, [axis, blocks, mirrored]) => {
    const width = runs.reduce((total, [start, end]) => total + end - start, 0) / blocks;
    const chunk = Math.ceil(width / sizes[axis]);
    return Array.from({length: blocks}, (_, block) => {
      const index = mirrored && block % 2 ? sizes[axis] - 1 - coordinates[axis] : coordinates[axis];
      const at = chunks => block * width + Math.min(width, chunks * chunk);
      return runsAt(runs, at(index), at(index + 1));
    }).flat();
  }, [[0, size]]);
}

function pieceWords(tensor, sizes, coordinates) {
  return "[" + tensor.shape.map((size, dim) => {
    const runs = heldRuns(size, tensor.cuts[dim], sizes, coordinates);
    return tensor.cuts[dim].length ? runs.map(run => run.join(":")).join(" + ") || "empty" : ":";
  }).join(", ") + "]";
}

// A row holds whole groups of the last axes, as many as keep the grid wide and low.
function columnCount(sizes, ranks) {
  let columns = 1;
  for (const size of [...sizes].reverse()) {
    if (columns * size > 256) return columns * largest(
        Array.from({length: Math.floor(256 / columns)}, (_, i) => size % (i + 1) && i < 127 ? 1 : i + 1));
    columns *= size;
    if (size > 1 && columns * columns >= 2 * ranks) break;
  }
  return columns;
}

function meshSection(result) {
  const {axes, sizes, tensors, findings, stageAxis} = result;
  const ranks = sizes.reduce((a, b) => a * b, 1);
  const columns = columnCount(sizes, ranks);
  const rows = Math.ceil(ranks / columns);
  const width = Math.min(170, WIDTH / columns);
  const height = Math.min(40, width, 640 / rows);
  const blamed = new Set(findings[0]?.ranks);
  const cutCount = ({cuts}) => cuts.flat().length;
  let tensor = tensors.find(({name}) => name === findings[0]?.tensor) ??
      tensors.reduce((best, one) => cutCount(one) > cutCount(best) ? one : best);
  const holds = coordinates => !tensor.stages.length || tensor.stages.includes(coordinates[stageAxis]);
  const piece = coordinates => holds(coordinates) ? pieceWords(tensor, sizes, coordinates) : "nothing";

  const hint = "Ranks of one colour hold the same part." + (blamed.size ? " Those at fault are outlined." : "");
  // Cells that are large enough have their rank written in them.
  const numbers = height >= 30 ? {} : {
    x: numberAxis("place in the row", 0, columns, {whole: true, count: 8}),
    y: numberAxis("first rank of the row", 0, rows * columns, {whole: true}),
  };
  const drawing = figure(columns * width, rows * height, numbers, hint, (x, y) => {
    const rank = Math.floor(y / height) * columns + Math.floor(x / width);
    if (rank >= ranks) return "";
    const coordinates = coordinatesOf(sizes, rank);
    return `rank ${rank} (${axes.map((name, axis) => `${name}=${coordinates[axis]}`).join(" ")}) holds ${piece(coordinates)}`;
  });
  const about = element("span", {className: "quiet"});
  const draw = () => {
    about.textContent = tensor.about;
    drawing.clear();
    const gap = Math.min(2, height / 8);
    for (let rank = 0; rank < ranks; ++rank) {
      const coordinates = coordinatesOf(sizes, rank);
      const part = tensor.cuts.flat().reduce((number, [axis]) => number * sizes[axis] + coordinates[axis], 0);
      const [x, y] = [rank % columns * width, Math.floor(rank / columns) * height];
      const colour = holds(coordinates) ? `hsl(${(210 + part * 137.5) % 360} 62% 79%)` : "#eceff2";
      drawing.box(colour, x, y, width - gap, height - gap);
      if (blamed.has(rank)) drawing.outline("#c62a2f", x, y, width - gap, height - gap);
      if (height < 30) continue;
      drawing.words("#1d2733", `${rank}`, x + 6, y + 12, width - 8);
      drawing.words("#1d2733", piece(coordinates), x + 6, y + 26, width - 10);
    }
  };
  const chooser = element("input", {value: tensor.name, oninput() {
    tensor = tensors.find(({name}) => name === chooser.value) ?? tensor;
    draw();
  }});
  chooser.setAttribute("list", "tensors");
  const names = element("datalist", {id: "tensors"});
  for (const {name} of tensors) names.append(element("option", {value: name}));
  draw();
  const title = `Who holds what: ${axes.map((name, axis) => `${name}=${sizes[axis]}`).join(" ") || "one rank"}`;
  return section("mesh", title, element("p", {}, element("label", {}, "Tensor ", chooser), about), names, drawing.node);
}
