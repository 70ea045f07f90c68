const WIDTH = 1000;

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

// A canvas, and beneath it a line that says what `describe(x, y)` finds under the pointer.
function figure(width, height, hint, describe) {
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
  return {
    node: element("div", {}, canvas, readout),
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
    // Words that do not fit are left to the readout.
    words(colour, words, x, y, room) {
      pen.fillStyle = colour;
      if (room > 5 && pen.measureText(words).width <= room) pen.fillText(words, x, y);
    },
  };
}

function byteSize(bytes) {
  const power = Math.max(0, Math.min(6, Math.floor(Math.log2(bytes) / 10)));
  return `${+(bytes / 1024 ** power).toPrecision(4)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power]}`;
}

function largest(numbers) {
  return numbers.reduce((a, b) => Math.max(a, b), 0);
}
