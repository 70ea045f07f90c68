const {summary, results, tables} = JSON.parse(document.getElementById("data").textContent);

function resultSections(result) {
  return [
    element("section", {className: "verdict"}, element("pre", {}, result.words.trim())),
    ...findingSections(result),
    ...result.overview ? [overviewSection(result)] : [],
    ...result.schedule ? [scheduleSection(result)] : [],
    ...result.tensors.length ? [meshSection(result)] : [],
    ...result.programs.length ? [timelineSection(result)] : [],
  ];
}

function pageButton(className, title, sections) {
  const button = element("button", {className, onclick() {
    document.querySelector("[aria-current]")?.removeAttribute("aria-current");
    button.setAttribute("aria-current", "true");
    document.querySelector("main").replaceChildren(...sections());
  }}, title);
  return button;
}

const resultButtons = results.map(result =>
  pageButton(result.status, `${result.status.toUpperCase()} ${result.title}`, () => resultSections(result)));
const tableButtons = tables.map(table =>
  pageButton("table", `The plans of ${table.spec}`, () => planSections(table, number => resultButtons[number].click())));
const passed = button => button.className === "pass";
document.getElementById("summary").textContent = summary;
document.getElementById("specs").append(
    ...resultButtons.filter(button => !passed(button)), ...tableButtons, ...resultButtons.filter(passed));
document.querySelector("#specs button")?.click();
