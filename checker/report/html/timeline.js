const COLOURS = {forward: "#7fb2f0", backward: "#7fd1ae", update: "#c3a6ee", call: "#f0862f"};

function pipelineSection({pipeline: {axis, about, passes}}) {
  const stages = largest(passes.map(([stage]) => stage)) + 1;
  const margin = 50;
  const height = Math.max(2, Math.min(24, 400 / stages));
  const tick = (WIDTH - margin) / largest(passes.map(([, start, length]) => start + length));
  const drawing = figure(WIDTH, stages * height, "A backward pass is drawn twice as long as a forward one.", (x, y) => {
    const time = (x - margin) / tick;
    const pass = passes.find(([stage, start, length]) =>
      stage === Math.floor(y / height) && start <= time && time < start + length);
    return pass && `${axis}=${pass[0]}: microbatch ${pass[4]}, ${pass[3] ? "backward" : "forward"} through chunk ${pass[5]}`;
  });
  for (let stage = 0; stage < stages; ++stage) {
    drawing.box("#e3e7eb", margin, stage * height, WIDTH - margin, height - 1);
    if (height > 11) drawing.words("#5b6877", `${axis}=${stage}`, 0, (stage + 0.5) * height, margin);
  }
  for (const [stage, start, length, backward, microbatch] of passes) {
    const [x, width] = [margin + start * tick, length * tick];
    drawing.box(backward ? COLOURS.backward : COLOURS.forward, x, stage * height, width - (width > 4), height - 1);
    if (height > 11) drawing.words("#1d2733", `${microbatch}`, x + 3, (stage + 0.5) * height, width - 4);
  }
  const keys = legend({forward: COLOURS.forward, backward: COLOURS.backward, bubble: "#e3e7eb"});
  return section("pipeline", `Pipeline: ${about}`, keys, drawing.node);
}

// One class of ranks: its ops in order, and above them the bytes that it holds.
function programFigure(program, ops, tallest, view) {
  const [chart, strip] = [44, 20];
  const shown = () => program.ops.length / view.zoom;
  const first = () => (program.ops.length - shown()) * view.position;
  const drawing = figure(WIDTH, chart + strip, program.about, x => {
    const index = Math.floor(first() + x / WIDTH * shown());
    return index in program.ops && `${ops[program.ops[index]][1]}. Holds ${byteSize(program.memory[index])}.`;
  });
  const draw = () => {
    const width = WIDTH / shown();
    drawing.clear();
    for (let index = Math.floor(first()); index < Math.min(program.ops.length, first() + shown()); ++index) {
      const [kind, words] = ops[program.ops[index]];
      const x = (index - first()) * width;
      const held = (chart - 2) * program.memory[index] / tallest;
      drawing.box("#c9d1da", x, chart - 2 - held, Math.max(width, 0.5), held);
      drawing.box(COLOURS[kind], x, chart, width - (width > 4), strip);
      drawing.words("#1d2733", words.split(" ")[0], x + 3, chart + strip / 2, width - 5);
    }
  };
  return {draw, node: element("div", {}, element("p", {}, element("b", {}, program.name)), drawing.node)};
}

function timelineSection({programs, ops}) {
  const pageSize = 16;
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
  const keys = legend({...COLOURS, [`memory, up to ${byteSize(tallest)}`]: "#c9d1da"});
  return section("timeline", "Ops and memory over one training step", keys, controls, list, more);
}
