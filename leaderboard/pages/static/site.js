// Sorting, filtering, comparing and enlarging. Every page is complete without it.
"use strict";

const selectAll = (selector, within = document) => [...within.querySelectorAll(selector)];
// State is stored in the history entry, so that Back and Reload restore it.
const loadState = (key) => history.state?.[key];
const saveState = (key, value) => history.replaceState({ ...history.state, [key]: value }, "");

function sortTable(table, header, order) {
  for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", order);
  const sign = order === "ascending" ? 1 : -1;
  const rows = [...table.tBodies[0].rows].sort((first, second) => {
    const [a, b] = [first, second].map((row) => row.cells[header.cellIndex]);
    if (!("value" in a.dataset)) return sign * a.textContent.localeCompare(b.textContent, "en", { numeric: true });
    // A missing figure goes last in either direction.
    if (!a.dataset.value || !b.dataset.value) return !a.dataset.value - !b.dataset.value;
    return sign * (a.dataset.value - b.dataset.value);
  });
  table.tBodies[0].append(...rows);
}

const baseline = document.getElementById("baseline");
if (baseline) {
  const rows = selectAll(".classes tbody tr");
  const cells = rows.map((row) => selectAll("td", row));
  const scores = cells.map((row) => row.map((cell) => cell.textContent));
  const showDifferences = () => {
    const reference = cells[baseline.value];
    cells.forEach((row, index) => row.forEach((cell, column) => {
      const plain = !reference || row === reference;
      const gain = plain ? 0 : cell.dataset.value - reference[column].dataset.value;
      cell.textContent = plain ? scores[index][column] : (gain < 0 ? "−" : "+") + Math.abs(gain).toFixed(1);
      cell.style.setProperty("--fraction", `${reference ? Math.min(5 * Math.abs(gain), 100) : cell.dataset.value}%`);
      cell.classList.toggle("baseline", row === reference);
      cell.classList.toggle("loss", gain < 0);
    }));
    saveState("baseline", baseline.value);
  };
  baseline.append(...rows.map((row, index) => new Option(row.cells[0].textContent, index)));
  baseline.closest("p").hidden = false;
  baseline.addEventListener("change", showDifferences);
  baseline.value = loadState("baseline") ?? "";
  if (baseline.value) showDifferences();
}

selectAll(".sortable").forEach((table, index) => {
  const [column, order] = loadState(`sort${index}`) ?? [];
  for (const header of selectAll("th[scope=col]:not([data-unsorted])", table)) {
    const button = document.createElement("button");
    button.append(header.firstChild);
    button.addEventListener("click", () => {
      const reversed = { ascending: "descending", descending: "ascending" }[header.getAttribute("aria-sort")];
      const next = reversed ?? header.dataset.first ?? "ascending";
      sortTable(table, header, next);
      saveState(`sort${index}`, [header.cellIndex, next]);
    });
    header.prepend(button);
    if (header.cellIndex === column) sortTable(table, header, order);
  }
});

const filters = document.querySelector(".filters");
if (filters) {
  const [search, cost, reproduced] = selectAll("input", filters);
  const applyFilters = () => {
    const terms = search.value.toLowerCase().split(/[\s,]+/).filter(Boolean);
    const hasLimit = cost.value !== "";
    const visibleModels = new Set();
    for (const row of selectAll("[data-search]")) {
      const { search: text, status, gflops, model, onePass } = row.dataset;
      const matchesName = !terms.length || terms.some((term) => text.toLowerCase().includes(term));
      // Under a cost limit each setting is a row of its own, so the first row is the best within the limit.
      const matchesCost = hasLimit ? gflops !== "" && Number(gflops) <= Number(cost.value) : onePass === undefined;
      row.hidden = !(matchesName && matchesCost && (!reproduced.checked || status === "reproduced"));
      if (!row.hidden) visibleModels.add(model);
    }
    for (const mark of selectAll(".chart [data-model]")) {
      mark.toggleAttribute("hidden", !visibleModels.has(mark.dataset.model)); // SVG has no `hidden` property
    }
    const modelCount = selectAll(".ranking tbody tr:not([data-one-pass])").length;
    document.getElementById("shown").value = `${visibleModels.size} of ${modelCount} shown`;
    document.body.classList.toggle("filtering", visibleModels.size < modelCount);
    document.body.classList.toggle("cost-limited", hasLimit);
    saveState("filters", [search.value, cost.value, reproduced.checked]);
  };
  [search.value, cost.value, reproduced.checked] = loadState("filters") ?? ["", "", false];
  filters.hidden = false;
  filters.addEventListener("input", applyFilters);
  applyFilters();
}

// Chromium does not scroll to a focused element that is only covered by the pinned column.
document.addEventListener("focusin", ({ target }) => {
  if (target.matches(".pinned tr > :not(:first-child) :focus-visible")) target.scrollIntoView({ block: "nearest", inline: "nearest" });
});

for (const images of selectAll(".samples > div")) {
  images.addEventListener("click", (event) => {
    event.preventDefault();
    const dialog = document.createElement("dialog");
    dialog.append(Object.assign(document.createElement("button"), { textContent: "Close" }), images.cloneNode(true));
    dialog.addEventListener("click", (click) => (click.preventDefault(), dialog.close()));
    dialog.addEventListener("close", () => dialog.remove());
    document.body.append(dialog);
    dialog.showModal();
  });
}
