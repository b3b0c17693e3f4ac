// Says where the user is: in the top bar, and in the tab's title.
import { jobPath, runPath } from "./address.js";
import { h, refill } from "./dom.js";

export function showTrail({ job, run } = {}, last) {
  const steps = [
    ["Jobs", "/"],
    job && [job, jobPath(job)],
    run && [run, runPath({ job, run })],
    last && [last],
  ].filter(Boolean);
  const links = steps.slice(0, -1).map(([text, href]) => h("a", { href }, text));
  refill(document.getElementById("trail"), links, h("span", { "aria-current": "page" }, steps.at(-1)[0]));
  document.title = [last, job, "jobscribe"].filter(Boolean).join(" · ");
}
