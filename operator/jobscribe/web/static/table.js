// Tables, a page at a time, so that their cost does not grow with the job.
import { h } from "./dom.js";
import { count } from "./format.js";

export const PAGE_SIZE = 100;

/** A column has a `title`, a `cell` function, and perhaps a `kind`, which is its class, and a `sorted` direction. */
export function table(label, columns, items, nothing) {
  if (!items.length) return h("p.nothing", null, nothing);
  const heads = columns.map((column) =>
    h("th", { scope: "col", class: column.kind, "aria-sort": column.sorted }, column.title),
  );
  const rows = items.map((item) =>
    h(
      "tr",
      null,
      columns.map((column) => h("td", { class: column.kind }, column.cell(item))),
    ),
  );
  return h(
    "div.table",
    null,
    h("table", { "aria-label": label }, h("thead", null, h("tr", null, heads)), h("tbody", null, rows)),
  );
}

export function pager({ page, page_size: size, matching }, onTurn) {
  const last = Math.ceil(matching / size) - 1;
  if (last < 1) return null;
  const button = (text, to) => {
    const isOff = to === page || to < 0 || to > last;
    return h(
      "button",
      { type: "button", "aria-disabled": String(isOff), onclick: () => isOff || onTurn(to) },
      text,
    );
  };
  const range = `${count(page * size + 1)}–${count(Math.min(matching, (page + 1) * size))} of ${count(matching)}`;
  const buttons = [
    button("First", 0),
    button("Previous", page - 1),
    button("Next", page + 1),
    button("Last", last),
  ];
  return h("nav.pager", { "aria-label": "Pages" }, h("span.faint", null, range), buttons);
}

/** One page of items that are all at hand, in the shape that the server gives. */
export function pageOf(items, wanted) {
  const page = Math.max(0, Math.min(Math.floor(wanted) || 0, Math.ceil(items.length / PAGE_SIZE) - 1));
  return {
    page,
    page_size: PAGE_SIZE,
    matching: items.length,
    items: items.slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE),
  };
}
