// The plans of a sweep or a search. `open` shows the result with a given number.
function planTable({rows: [headings, ...rows], plans}, open) {
  const line = (tag, cells, properties) => element("tr", properties, ...cells.map(cell => element(tag, {}, cell)));
  return element("table", {}, line("th", headings, {}), ...rows.map((cells, index) =>
    line("td", cells, {className: plans[index].fits ? "" : "over", onclick: () => open(plans[index].result)})));
}

function planPlot({rows: [headings, ...rows], plans}) {
  const [width, height] = [WIDTH, 340];
  const colours = {"fits": "#2f7fd8", "does not fit": "#e5484d", "the limit": "#8896a5"};
  const limits = new Set(plans.flatMap(plan => plan.limit ?? []));
  const mostBytes = 1.08 * largest([...plans.map(plan => plan.memory), ...limits]);
  const [leastSeconds, mostSeconds] = [0.95 * plans[0].seconds, 1.05 * largest(plans.map(plan => plan.seconds ?? 0))];
  const down = seconds => height * (mostSeconds - seconds) / (mostSeconds - leastSeconds);
  const points = plans.flatMap((plan, index) => plan.seconds === undefined ? [] : [
    {x: width * plan.memory / mostBytes, y: down(plan.seconds), fits: plan.fits, cells: rows[index]},
  ]);
  const axes = {
    x: axisInUnits(byteUnit, "memory of the worst device", mostBytes, {count: 10}),
    y: axisInUnits(timeUnit, "step time", mostSeconds, {least: leastSeconds, upward: true}),
  };
  const drawing = figure(width, height, axes, "Each plan has the number of its row. Lower is faster.", (x, y) => {
    const near = points.find(point => Math.hypot(point.x - x, point.y - y) < 10);
    return near?.cells.flatMap((cell, column) => cell ? `${headings[column] ?? ""} ${cell}` : []).join("; ");
  });
  for (const [share] of axes.y.ticks) drawing.box("#eceff2", 0, share * height, width, 1);
  for (const limit of limits) drawing.box(colours["the limit"], width * limit / mostBytes - 1, 0, 2, height);
  for (const {x, y, fits, cells} of [...points].reverse()) {
    drawing.dot("white", x, y, 10);
    drawing.dot(colours[fits ? "fits" : "does not fit"], x, y, 9);
    drawing.words("white", cells[0], x - 3.3 * cells[0].length, y + 1, 18);
  }
  return section("plot", "Time against memory", legend(colours), drawing.node);
}

function planSections(table, open) {
  const isTimed = table.plans[0].seconds !== undefined;
  return [
    section("plans", `${table.spec}: ${table.plans.length} plans, ${isTimed ? "fastest" : "smallest"} first`,
            planTable(table, open), element("p", {className: "quiet"}, "Click a row for its plan.")),
    ...isTimed ? [planPlot(table)] : [],
  ];
}
