const COLOURS = {forward: "#7fb2f0", backward: "#7fd1ae", update: "#c3a6ee", call: "#f0862f"};

const PASS_COLOURS = {...COLOURS, "weights' gradient": "#e5cf6b"};

function scheduleSection({schedule: {title, seconds, lanes, passes}}) {
  const inSeconds = seconds !== undefined;
  const height = Math.max(2, Math.min(26, 420 / lanes.length));
  const end = seconds ?? largest(passes.map(([, start, length]) => start + length));
  const scale = WIDTH / end;
  const named = Math.ceil(13 / height);
  const axes = {
    x: inSeconds ? axisInUnits(timeUnit, "time", end, {count: 10})
                 : numberAxis("time (forward passes; a backward pass counts as two)", 0, end, {whole: true, count: 10}),
    y: {title: "", ticks: lanes.flatMap((name, lane) => lane % named ? [] : [[(lane + 0.5) / lanes.length, name]])},
  };
  const drawing = figure(WIDTH, lanes.length * height, axes, "Point at a pass for its microbatch.", (x, y) => {
    const pass = passes.find(([lane, start, length]) =>
      lane === Math.floor(y / height) && start <= x / scale && x / scale < start + length);
    if (!pass) return "";
    const [lane, , length, phase, microbatch, chunk] = pass;
    return `${lanes[lane]}: ${microbatch < 0 ? "once a step" : `microbatch ${microbatch}`}, ${phase}` +
        (inSeconds ? `, ${inUnits(timeUnit, length)}` : ` through chunk ${chunk}`);
  });
  lanes.forEach((_, lane) => drawing.box("#e3e7eb", 0, lane * height, WIDTH, height - 1));
  for (const [lane, start, length, phase, microbatch] of passes) {
    const [x, width] = [start * scale, length * scale];
    drawing.box(PASS_COLOURS[phase], x, lane * height, width - (width > 4), height - 1);
    if (height > 11 && microbatch >= 0) drawing.words("#1d2733", `${microbatch}`, x + 3, (lane + 0.5) * height, width - 4);
  }
  const drawn = Object.entries(PASS_COLOURS).filter(([name]) => passes.some(([, , , phase]) => phase === name));
  return section("pipeline", title, legend({...Object.fromEntries(drawn), waiting: "#e3e7eb"}), drawing.node);
}

// One class of ranks: its ops in order, and above them the bytes that it holds.
function programFigure(program, ops, tallest, view) {
  const [chart, strip] = [110, 20];
  const shown = () => program.ops.length / view.zoom;
  const first = () => (program.ops.length - shown()) * view.position;
  const opAxis = () => numberAxis("op, in the order in which they run", first(), first() + shown(), {whole: true, count: 10});
  const held = axisInUnits(byteUnit, "live", tallest, {upward: true, count: 4});
  held.ticks = held.ticks.map(([share, label]) => [share * chart / (chart + strip), label]);
  const drawing = figure(WIDTH, chart + strip, {x: opAxis(), y: held}, program.about, x => {
    const index = Math.floor(first() + x / WIDTH * shown());
    return index in program.ops && `${ops[program.ops[index]][1]}. Holds ${inUnits(byteUnit, program.memory[index])}.`;
  });
  const draw = () => {
    const width = WIDTH / shown();
    drawing.clear();
    drawing.setAxis("x", opAxis());
    for (let index = Math.floor(first()); index < Math.min(program.ops.length, first() + shown()); ++index) {
      const [kind, words] = ops[program.ops[index]];
      const x = (index - first()) * width;
      const height = chart * program.memory[index] / tallest;
      drawing.box("#c9d1da", x, chart - height, Math.max(width, 0.5), height);
      drawing.box(COLOURS[kind], x, chart, width - (width > 4), strip);
      drawing.words("#1d2733", words.split(" ")[0], x + 3, chart + strip / 2, width - 5);
    }
  };
  return {draw, node: element("div", {}, element("p", {}, element("b", {}, program.name)), drawing.node)};
}

function timelineSection({programs, ops}) {
  const pageSize = 4;
  const view = {zoom: 1, position: 0};
  const tallest = largest(programs.map(program => largest(program.memory))) || 1;
  const longest = largest(programs.map(program => program.ops.length));
  const figures = [];
  const list = element("div", {});
  const slider = (name, change) => element("label", {}, `${name} `, element("input", {
    type: "range", min: 0, max: 1, step: "any", value: 0,
    oninput(event) {
      change(+event.target.value);
      figures.forEach(one => one.draw());
    },
  }));
  const more = element("button", {onclick() {
    for (const program of programs.slice(figures.length, figures.length + pageSize)) {
      figures.push(programFigure(program, ops, tallest, view));
      figures.at(-1).draw();
      list.append(figures.at(-1).node);
    }
    more.hidden = figures.length === programs.length;
    more.textContent = `Show more of the other ${programs.length - figures.length}`;
  }});
  more.onclick();
  const controls = element("p", {},
      slider("Zoom", value => view.zoom = Math.max(1, longest / 8) ** value),
      slider("Position", value => view.position = value));
  const keys = legend({...COLOURS, "live tensors": "#c9d1da"});
  return section("timeline", "Ops and memory over one training step", keys, controls, list, more);
}
