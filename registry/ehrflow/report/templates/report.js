"use strict";
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);

// A reload may bring back what the reader had typed or chosen.
function follow(control, event, action) {
  control?.addEventListener(event, () => action(control.value));
  if (control) addEventListener("pageshow", () => action(control.value));
}

for (const table of all("table.sortable")) {
  const headings = all("thead th", table);
  for (const heading of headings) {
    heading.addEventListener("click", () => {
      const column = heading.cellIndex;
      const was = heading.getAttribute("aria-sort");
      const ascending = was ? was === "descending" : column === 0;
      const key = (row) => (column ? row.cells[column].dataset.key : row.cells[0].textContent);
      const rows = [...table.tBodies[0].rows].sort((first, second) => {
        const [a, b] = [key(first), key(second)];
        // Rows without a figure stay at the bottom either way.
        if (a === undefined || b === undefined) return (a === undefined) - (b === undefined);
        return (column ? a - b : a.localeCompare(b, "en", { numeric: true })) * (ascending ? 1 : -1);
      });
      table.tBodies[0].append(...rows);
      headings.forEach((other) => other.removeAttribute("aria-sort"));
      heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");
    });
  }
}

follow(byId("metric"), "change", (metric) => {
  for (const cell of all("#by-disease [data-view]")) cell.hidden = cell.dataset.view !== metric;
});

// Codes are the same with or without their dots, and words in any order.
const wordsOf = (text) => text.toLowerCase().replace(/['’.]/g, "").match(/[\p{L}\p{N}]+/gu) ?? [];

follow(byId("filter"), "input", (query) => {
  const rows = all("#by-disease tbody tr");
  const known = rows.map((row) => wordsOf(`${row.cells[0].textContent} ${row.dataset.terms ?? ""}`));
  const same = (word, term) => term === word;
  const begun = (word, term) => term.startsWith(word);
  const underCategory = (word, term) => /^[a-z]?\d{2,3}$/.test(term) && term.length > 2 && word.startsWith(term);
  // The closest kind of match that finds anything is the only one used.
  const found = [same, begun, (word, term) => begun(word, term) || underCategory(word, term)]
    .map((matches) => known.map((terms) => wordsOf(query).every((word) => terms.some((term) => matches(word, term)))))
    .find((hits) => hits.includes(true));
  rows.forEach((row, place) => row.classList.toggle("unmatched", !found?.[place]));
  const count = found?.filter(Boolean).length ?? 0;
  byId("matches").textContent = !query.trim() ? "" : count
    ? `${count} of ${rows.length} shown.`
    : `Nothing among this study’s ${rows.length} matches “${query.trim()}”. Try another name, or a code.`;
});

follow(byId("find-event"), "input", (query) => {
  for (const mark of all(".map path, .map text")) {
    mark.classList.toggle("faint", !mark.textContent.toLowerCase().includes(query.trim().toLowerCase()));
  }
});

function choose(id) {
  for (const article of all("#depth article")) article.classList.toggle("unchosen", article.id !== id);
  if (byId("chosen")) byId("chosen").value = id;
}
follow(byId("chosen"), "change", choose);

function visit(target) {
  if (target?.matches("#depth article")) choose(target.id);
  target?.setAttribute("tabindex", "-1");
  target?.focus({ preventScroll: true });
  target?.scrollIntoView();
}
addEventListener("pageshow", () => location.hash && visit(byId(location.hash.slice(1))));

document.addEventListener("click", (event) => {
  const row = getSelection().isCollapsed ? event.target.closest("#by-disease tbody tr") : null;
  const link = event.target.closest("a[href^='#']") ?? row?.querySelector("a");
  if (link) {
    event.preventDefault(); // In a notebook's frame, following a link would load the notebook itself.
    visit(byId(link.getAttribute("href").slice(1)));
  }
  const button = event.target.closest("button[data-file]");
  if (button) {
    const svg = new XMLSerializer().serializeToString(button.closest("figure").querySelector("svg"));
    const href = `data:image/svg+xml;charset=utf-8,${encodeURIComponent(svg)}`;
    Object.assign(document.createElement("a"), { href, download: button.dataset.file }).click();
  }
});
