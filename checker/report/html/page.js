const {summary, results} = JSON.parse(document.getElementById("data").textContent);

function show(result, button) {
  document.querySelector("[aria-current]")?.removeAttribute("aria-current");
  button.setAttribute("aria-current", "true");
  document.querySelector("main").replaceChildren(
      element("section", {className: "verdict"}, element("pre", {}, result.words.trim())),
      ...findingSections(result),
      ...result.tensors.length ? [meshSection(result)] : [],
      ...result.pipeline ? [pipelineSection(result)] : [],
      ...result.programs.length ? [timelineSection(result)] : []);
}

document.getElementById("summary").textContent = summary;
results.sort((a, b) => (a.status === "pass") - (b.status === "pass"));
for (const result of results) {
  const button = element("button", {className: result.status, onclick: () => show(result, button)},
                         `${result.status.toUpperCase()} ${result.title}`);
  document.getElementById("specs").append(button);
}
document.querySelector("#specs button")?.click();
