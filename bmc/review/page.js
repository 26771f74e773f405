// Only one page of cards exists at a time, however many images there are.
const PER_PAGE = 120;
const DECISIONS = {
  review: (entry) => entry.decision === "review",
  unknown: (entry) => entry.unknown,
  accept: (entry) => entry.decision === "accept",
};

const byId = (id) => document.getElementById(id);
const [about, entries] = ["about", "entries"].map((id) => JSON.parse(byId(id).textContent));
byId("entries").remove();
const counted = (number) => number.toLocaleString("en");
const className = (label) => about.classNames[label];
let matching = entries;

// Users' text reaches the document only through textContent and Option.
function element(tag, text, kind = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className: kind });
}

function addTerm(list, term, value, kind = "") {
  const group = list.appendChild(element("div", "", kind));
  group.append(element("dt", term), element("dd", value));
}

function showPicture(image, address) {
  image.src = address;
  image.onload = () => image.classList.toggle("coarse", image.naturalWidth < 64);
}

function classesOf(entry) {
  const labels = entry.set ?? entry.next;
  if (!labels) return [];
  const lead = element("span", entry.set ? `Set of ${counted(entry.size)}` : "Next", "lead");
  const rest = entry.size > labels.length ? [element("span", "…")] : [];
  return [lead, ...labels.map((label) => element("bdi", className(label))), ...rest];
}

function card(entry) {
  const made = byId("card").content.firstElementChild.cloneNode(true);
  const part = (selector) => made.querySelector(selector);
  if (entry.picture) showPicture(part(".picture"), entry.picture);
  else part(".picture").replaceWith(element("span", "Unreadable", "absent"));
  if (entry.map) {
    made.classList.add("mapped");
    showPicture(part(".map img"), entry.map);
    part(".span").textContent = `± ${entry.span.toFixed(2)}`;
  } else part(".map").remove();
  for (const [name, applies] of Object.entries(DECISIONS)) {
    if (applies(entry)) part(".badges").append(element("span", name, `badge ${name}`));
  }
  part(".name").textContent = part(".name").title = className(entry.label);
  part(".confidence").textContent = entry.confidence;
  if (entry.bar) part(".bar div").style.width = `${100 * entry.confidence}%`;
  else part(".bar").remove();
  made.dataset.decision = entry.decision ?? "";
  part(".classes").append(...classesOf(entry));
  part(".classes").title = (entry.set ?? entry.next ?? []).map(className).join("\n");

  const cut = entry.path.lastIndexOf("/") + 1;
  part(".folder").textContent = entry.path.slice(0, cut);
  part(".file").textContent = entry.path.slice(cut);
  Object.assign(part(".path"), { href: entry.link, title: entry.path });
  part(".pictures").onclick = () => {
    byId("detail").lastElementChild.replaceChildren(card(entry));
    byId("detail").showModal();
  };
  return made;
}

function showPage(page) {
  const first = page * PER_PAGE;
  const shown = matching.slice(first, first + PER_PAGE);
  byId("cards").replaceChildren(...shown.map(card));
  byId("shown").value = shown.length
    ? `${counted(first + 1)}–${counted(first + shown.length)} of ${counted(matching.length)}`
    : "No image matches";
  byId("page").selectedIndex = page;
  byId("previous").disabled = page === 0;
  byId("next").disabled = first + PER_PAGE >= matching.length;
  byId("legend").hidden = !shown.some((entry) => entry.map);
  scrollTo(0, Math.min(scrollY, document.querySelector("header").offsetHeight));
}

function filter() {
  const [label, decision, file] = ["class", "decision", "file"].map((id) => byId(id).value);
  matching = entries.filter(
    (entry) =>
      (!label || entry.label === Number(label)) &&
      (!decision || DECISIONS[decision](entry)) &&
      entry.path.toLowerCase().includes(file.toLowerCase()),
  );
  const length = Math.max(1, Math.ceil(matching.length / PER_PAGE));
  byId("page").replaceChildren(...Array.from({ length }, (_, page) => new Option(page + 1)));
  showPage(0);
}

for (const [term, value] of about.facts) addTerm(byId("facts"), term, value);
byId("notes").append(
  ...about.notes.map((note) => element("span", note, note.startsWith("Warning") ? "warning" : "")),
);
addTerm(byId("totals"), "images", counted(entries.length));
for (const [name, applies] of Object.entries(DECISIONS)) {
  if (!entries.some((entry) => (name === "unknown" ? "unknown" : "decision") in entry)) continue;
  const count = counted(entries.filter(applies).length);
  const amongReviewed = name === "unknown" && "decision" in entries[0];
  addTerm(byId("totals"), amongReviewed ? "of those unknown" : name, count, name);
  byId("decision").add(new Option(`${name} (${count})`, name));
  byId("decision").parentElement.hidden = false;
}
const classes = [...Map.groupBy(entries, (entry) => entry.label)];
classes.sort(([a], [b]) => className(a).localeCompare(className(b), "en", { numeric: true }));
for (const [label, members] of classes) {
  byId("class").add(new Option(`${className(label)} (${counted(members.length)})`, label));
}

for (const id of ["class", "decision", "file"]) byId(id).oninput = filter;
byId("filters").onsubmit = (event) => event.preventDefault();
byId("page").oninput = () => showPage(byId("page").selectedIndex);
byId("previous").onclick = () => showPage(byId("page").selectedIndex - 1);
byId("next").onclick = () => showPage(byId("page").selectedIndex + 1);
filter();
