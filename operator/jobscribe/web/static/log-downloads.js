// The log view's menu of downloads.
import { apiPath, query, runPath, withQuery } from "./address.js";
import { get, refusals } from "./api.js";
import { fill, h, problem } from "./dom.js";
import { fileLink } from "./files-tab.js";
import { count, size, workerWord } from "./format.js";

const MOST_FILES = 12;

export function downloadMenu(run, worker, isRotated, signal) {
  const menu = h("div.menu", {
    id: "downloads",
    popover: true,
    onclick: (event) => event.target.closest("a") && menu.hidePopover(),
  });
  const link = (text, what, asked) => h("a", { href: apiPath(run, what, asked), download: true }, text);

  async function list() {
    const { stream, attempt } = query();
    const part = [stream, attempt && `attempt ${attempt}`].filter(Boolean).join(" of ");
    const own = h("div");
    fill(
      menu,
      link(isRotated() ? "The log, but for what was rotated away" : "The whole log", "log", { worker }),
      part && link(`Only ${part}`, "log", { worker, stream, attempt }),
      link("The whole run, as a zip file", "zip"),
      own,
    );
    const { files, matching } = await get(apiPath(run, "files", { worker }), signal);
    const all = withQuery(runPath(run), { tab: "files", worker: workerWord(worker) });
    fill(
      own,
      h("p.faint", null, matching ? "The program's own files" : "No files of the program's own are kept."),
      files
        .slice(0, MOST_FILES)
        .map((file) => h("div.file", null, fileLink(run, file), h("span.faint", null, size(file.size)))),
      matching > MOST_FILES && h("a", { href: all }, `All ${count(matching)} files…`),
    );
  }

  menu.addEventListener(
    "beforetoggle",
    (event) => event.newState === "open" && list().catch(refusals((error) => menu.append(problem(error)))),
  );
  return [h("button", { type: "button", popovertarget: "downloads" }, "Download"), menu];
}
