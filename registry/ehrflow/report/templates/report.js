"use strict";
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const mentions = (element, input) => element.textContent.toLowerCase().includes(input.value.trim().toLowerCase());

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

for (const select of all("select[data-switches]")) {
  const views = all("[data-view]", document.getElementById(select.dataset.switches));
  const show = () => views.forEach((view) => view.toggleAttribute("hidden", view.dataset.view !== select.value));
  select.addEventListener("change", show);
  addEventListener("pageshow", show); // A reload may bring back the reader's choice.
}

document.getElementById("filter").addEventListener("input", ({ target }) => {
  for (const row of all("#by-disease tbody tr")) row.hidden = !mentions(row.cells[0], target);
});

document.getElementById("find-event")?.addEventListener("input", ({ target }) => {
  for (const mark of all(".map path")) mark.classList.toggle("faint", !mentions(mark, target));
  for (const label of all(".map text")) label.classList.toggle("faint", !mentions(label, target));
});

// In a notebook's frame, following a link would load the notebook itself.
for (const link of all("nav a")) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    document.querySelector(link.getAttribute("href")).scrollIntoView();
  });
}
