// Pointing at a step lights it up in every pane. A click keeps it lit, and scrolls the others to it.
const marks = new Map();
function note(step, element, name) {
  if (!marks.has(step)) marks.set(step, []);
  marks.get(step).push([element, name]);
}
for (const element of document.querySelectorAll("[data-step]")) {
  note(element.dataset.step, element, "lit");
  for (const step of element.dataset.readers?.split(" ") ?? []) note(step, element, "read");
}

let lit, chosen;
const stepAt = (target) => target.closest("[data-step]")?.dataset.step;
function light(step) {
  for (const [element, name] of marks.get(lit) ?? []) element.classList.remove(name);
  for (const [element, name] of marks.get((lit = step)) ?? []) element.classList.add(name);
}
function reveal(pane) {
  const element = pane.querySelector(".box.lit:not(.stand-in), tr.lit, .buffer.lit, .moment.lit");
  if (!element) return;
  const inner = element.getBoundingClientRect(), outer = pane.getBoundingClientRect();
  if (inner.top < outer.top + 24 || inner.bottom > outer.bottom)
    pane.scrollTop += (inner.top + inner.bottom - outer.top - outer.bottom) / 2;
  if (inner.left < outer.left || inner.right > outer.right)
    pane.scrollLeft += (inner.left + inner.right - outer.left - outer.right) / 2;
}
function choose(target) {
  light((chosen = stepAt(target)));
  for (const pane of document.querySelectorAll(".scrolls"))
    if (!pane.contains(target) || target.closest(".stand-in")) reveal(pane);
}
document.addEventListener("mouseover", (event) => light(stepAt(event.target) ?? chosen));
document.addEventListener("click", (event) => choose(event.target));
document.addEventListener("focusin", (event) => stepAt(event.target) && choose(event.target));
document.addEventListener("keydown", (event) => event.key === "Escape" && choose(document.body));

// The top of a wide graph can lie far to one side.
const firstBox = document.querySelector("#graph .scrolls > figure:not([id]) .box");
firstBox?.scrollIntoView({ block: "nearest", inline: "center" });
