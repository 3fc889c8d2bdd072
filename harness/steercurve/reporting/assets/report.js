"use strict";

const SIDES = ["unsteered", "steered", "asked"];

// Models' text only ever goes into text nodes, so it can't become markup.
function element(className, ...children) {
  const node = document.createElement("div");
  node.className = className;
  node.append(...children);
  return node;
}

function card(side, answer) {
  const mark = answer?.mark ? [element(`mark ${answer.mark}`, answer.mark)] : [];
  const about = element("about", element("side", side), ...mark, element("note", answer?.note ?? "not generated"));
  return element(side, about, element("text", answer?.text ?? ""));
}

// A filter is "", or a side with what it must be: "steered:yes".
function hasMark(row, filter) {
  if (!filter) return true;
  const [side, wanted] = filter.split(":");
  const answer = row[side];
  if (wanted === "faulty") return answer?.faulty;
  if (wanted === "changed") return answer?.mark !== row.unsteered.mark;
  return answer?.mark === wanted;
}

function hasText(row, words) {
  const texts = [row.prompt, ...SIDES.map((side) => row[side]?.text ?? "")];
  return texts.some((text) => text.toLowerCase().includes(words.toLowerCase()));
}

function tally(side, rows) {
  const marks = rows.map((row) => row[side]?.mark).filter(Boolean);
  return marks.length ? [`${side} ${marks.filter((mark) => mark === "yes").length} of ${marks.length}`] : [];
}

for (const section of document.querySelectorAll(".generations")) {
  const sets = JSON.parse(section.querySelector("script").textContent);
  const control = (name) => section.querySelector(`[name=${name}]`);
  const chosenSet = () => sets[control("set").selectedIndex];

  function listSettings() {
    const { settings, start, key, leftOut } = chosenSet();
    control("setting").replaceChildren(...settings.map(({ label }) => new Option(label)));
    control("setting").selectedIndex = start;
    section.querySelector(".key").textContent = key + (leftOut ? ` ${leftOut} more settings are in samples.jsonl.` : "");
  }

  function show() {
    const { prompts, unsteered, asked, settings } = chosenSet();
    const steered = settings[control("setting").selectedIndex]?.answers;
    const columns = { unsteered, steered, asked };
    const sides = SIDES.filter((side) => columns[side]);
    const rows = prompts.map((prompt, at) => ({
      prompt,
      ...Object.fromEntries(sides.map((side) => [side, columns[side][at]])),
    }));
    const shown = rows.filter((row) => hasMark(row, control("mark").value) && hasText(row, control("words").value));
    const tallies = sides.flatMap((side) => tally(side, rows));
    section.querySelector("output").textContent =
      `Showing ${shown.length} of ${rows.length} prompts.` + (tallies.length ? ` Yes in all: ${tallies.join(", ")}.` : "");
    section.querySelector(".texts").replaceChildren(
      ...shown.flatMap((row) => [
        element("prompt", row.prompt),
        element("answers", ...sides.map((side) => card(side, row[side]))),
      ]),
    );
  }

  control("set").addEventListener("input", listSettings);
  section.addEventListener("input", show);
  listSettings();
  show();
}
