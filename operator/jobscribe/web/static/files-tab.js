// The run's records, and the files that its programs wrote, to download.
import { apiPath, logPath } from "./address.js";
import { askingTab } from "./asking-tab.js";
import { h } from "./dom.js";
import { size, workerTitle } from "./format.js";
import { table } from "./table.js";

export const fileLink = (run, { path, name }) =>
  h("a", { href: apiPath(run, "file", { path }), download: true }, name);

export function filesTab(panel, run, signal) {
  const columns = [
    {
      title: "Of",
      cell: ({ worker }) =>
        worker === null ? "the run" : h("a", { href: logPath(run, worker) }, workerTitle(worker)),
    },
    { title: "Size", kind: "number", cell: (file) => size(file.size) },
    { title: "File", kind: "words", cell: (file) => fileLink(run, file) },
  ];
  const draw = ({ files }) => table("Files", columns, files, "No file matches.");
  return askingTab(panel, run, signal, { tab: "files", label: "Filter files", draw }).refresh;
}
