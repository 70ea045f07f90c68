const WIDTH = 940;

// Children that are strings become text nodes. Nothing in this page is ever parsed as HTML.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function section(id, title, ...children) {
  return element("section", {className: id}, element("h2", {}, title), ...children);
}

function legend(colours) {
  return element("p", {}, ...Object.entries(colours).map(([name, colour]) => {
    const key = element("span", {className: "key"}, name);
    key.style.borderColor = colour;
    return key;
  }));
}

// An axis is a title and ticks. A tick is its share of the way across or down, and its label.
// This one has round numbers, in units of `unit`.
function numberAxis(title, from, to, {unit = 1, upward = false, whole = false, count = 6} = {}) {
  const rough = Math.max((to - from) / unit / count, whole ? 1 : 1e-30);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find(factor => factor * power >= rough * 0.999);
  const ticks = [];
  for (let index = Math.ceil(from / unit / step); index * step * unit <= to * 1.000001; ++index) {
    const share = (index * step * unit - from) / (to - from || 1);
    ticks.push([upward ? 1 - share : share, `${+(index * step).toPrecision(6)}`]);
  }
  return {title, ticks};
}

function axisNode(side, {title, ticks}) {
  const labels = ticks.map(([share, label]) => {
    const tick = element("span", {}, label);
    tick.style[side === "x" || side === "top" ? "left" : "top"] = `${100 * share}%`;
    return tick;
  });
  return element("div", {className: `axis ${side}`}, ...labels, element("i", {}, title));
}

// A canvas within its `axes`: x and y, and perhaps top and right. Beneath it is a line that says
// what `describe(x, y)` finds under the pointer.
function figure(width, height, axes, hint, describe) {
  const sharpness = 2;
  const canvas = element("canvas", {width: width * sharpness, height: height * sharpness});
  canvas.style.width = `${width}px`;
  const readout = element("p", {className: "readout"}, hint);
  canvas.onmousemove = event => {
    const scale = width / canvas.clientWidth;
    readout.textContent = describe(event.offsetX * scale, event.offsetY * scale) || hint;
  };
  const pen = canvas.getContext("2d");
  pen.scale(sharpness, sharpness);
  pen.font = "11px system-ui, sans-serif";
  pen.textBaseline = "middle";
  const frame = element("div", {className: "frame"}, canvas,
                        ...Object.entries(axes).map(([side, axis]) => axisNode(side, axis)));
  frame.style.gridTemplateColumns = `auto minmax(0, ${width}px) auto`;
  return {
    node: element("div", {}, frame, readout),
    setAxis: (side, axis) => frame.querySelector(`.${side}`).replaceWith(axisNode(side, axis)),
    clear: () => pen.clearRect(0, 0, width, height),
    box(colour, x, y, across, down) {
      pen.fillStyle = colour;
      pen.fillRect(x, y, across, down);
    },
    outline(colour, x, y, across, down) {
      pen.strokeStyle = colour;
      pen.lineWidth = Math.min(3, across / 3);
      pen.strokeRect(x + pen.lineWidth / 2, y + pen.lineWidth / 2, across - pen.lineWidth, down - pen.lineWidth);
    },
    dot(colour, x, y, radius) {
      pen.fillStyle = colour;
      pen.beginPath();
      pen.arc(x, y, radius, 0, 2 * Math.PI);
      pen.fill();
    },
    // Words that do not fit are left to the readout.
    words(colour, words, x, y, room) {
      pen.fillStyle = colour;
      if (room > 5 && pen.measureText(words).width <= room) pen.fillText(words, x, y);
    },
  };
}

// The size and the name of the unit that suits an amount.
function byteUnit(bytes) {
  const power = Math.max(0, Math.min(6, Math.floor(Math.log2(bytes) / 10)));
  return [1024 ** power, ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power]];
}

function timeUnit(seconds) {
  return seconds >= 1 || seconds === 0 ? [1, "s"] : seconds >= 1e-3 ? [1e-3, "ms"] : [1e-6, "\u00B5s"];
}

function inUnits(unitOf, amount) {
  const [unit, name] = unitOf(amount);
  return `${+(amount / unit).toPrecision(4)} ${name}`;
}

function axisInUnits(unitOf, title, most, {least = 0, ...options}) {
  const [unit, name] = unitOf(most);
  return numberAxis(`${title} (${name})`, least, most, {unit, ...options});
}

function largest(numbers) {
  return numbers.reduce((a, b) => Math.max(a, b), 0);
}
