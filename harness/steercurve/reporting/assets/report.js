"use strict";

// Models' text only ever goes into textContent, so it can't become markup.
function element(className, text, heading) {
  const node = document.createElement("div");
  node.className = className;
  node.textContent = text;
  if (heading) node.dataset.heading = heading;
  return node;
}

for (const section of document.querySelectorAll(".generations")) {
  const data = JSON.parse(section.querySelector("script").textContent);
  const slider = section.querySelector("input");
  const choice = section.querySelector("select");

  function show() {
    const { label, status } = data.alphas[slider.value];
    const setting = status ? `α = ${label}, ${status}` : `α = ${label}`;
    section.querySelector("output").textContent = setting;
    slider.setAttribute("aria-valuetext", setting);
    const rows = data.sets[choice.selectedIndex].prompts.flatMap(({ prompt, steered, instructed }) => {
      const answers = element("answers", "");
      answers.append(element("unsteered", steered[data.zero], "Unsteered"));
      answers.append(element("steered", steered[slider.value], setting));
      if (instructed !== null) answers.append(element("instructed", instructed, "Prompt baseline"));
      return [element("prompt", prompt), answers];
    });
    section.querySelector(".texts").replaceChildren(...rows);
  }

  section.addEventListener("input", show);
  show();
}
