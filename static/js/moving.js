// A page that moves on by itself would abort a link or a form on its way, and lose what the reply says or sets.
// A download, or a load that was stopped, also begins like leaving, so the wait has an end.
const PATIENCE_MS = 30_000;
let leftAt = -Infinity;
let waiting;

addEventListener("beforeunload", () => (leftAt = performance.now()));

export const isBusy = () => performance.now() - leftAt < PATIENCE_MS || document.querySelector(".htmx-request");

export function moveOn(url) {
  clearTimeout(waiting);
  if (isBusy()) waiting = setTimeout(moveOn, 200, url);
  else if (url) location.replace(url);
  else location.reload();
}
