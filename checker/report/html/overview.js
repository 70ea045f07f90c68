// A bar for each [name, amount], which says its amount.
function bars(title, portions, colour, describe) {
  const most = largest(portions.map(([, amount]) => amount)) || 1;
  const rows = portions.flatMap(([name, amount]) => {
    const bar = element("span", {className: "bar"});
    Object.assign(bar.style, {width: `${55 * amount / most}%`, background: colour});
    return [element("span", {}, name), element("span", {}, bar, describe(amount))];
  });
  return element("div", {}, element("h3", {}, title), element("div", {className: "bars"}, ...rows));
}

function overviewSection({overview: {fits, memory, speed, peak, time, held}, programs, schedule}) {
  const sentence = words => words[0].toUpperCase() + words.slice(1);
  const inBytes = bytes => inUnits(byteUnit, bytes);
  const charts = [
    time.length && bars("Where a step goes, on average over the ranks", time, "#7fb2f0",
                        seconds => `${inUnits(timeUnit, seconds)}, ${(100 * seconds / schedule.seconds).toFixed(1)}%`),
    held.length && bars("What fills memory at the worst peak", held, "#9aa8b8", inBytes),
    programs.length > 1 && programs.length <= 32 &&
        bars("The peak of live tensors on each class of ranks", programs.map(one => [one.name, one.peak]), "#c9d1da", inBytes),
  ];
  return section("overview", "Summary",
                 element("p", {className: `lead ${fits === null ? "" : fits ? "fits" : "over"}`}, sentence(memory)),
                 element("p", {className: time.length ? "lead" : "quiet"}, sentence(speed)),
                 element("p", {className: "quiet"}, sentence(peak)),
                 element("div", {className: "charts"}, ...charts.filter(Boolean)));
}
