// This module delays automatic navigation, which would abort a request in flight and lose what its reply says or sets.
// A download, or a load that was stopped, also begins like leaving, so the wait has an end.
const LEAVING_TIMEOUT_MS = 30_000;
let leftAt = -Infinity;
let retryTimer;

addEventListener("beforeunload", () => (leftAt = performance.now()));

export const isBusy = () => performance.now() - leftAt < LEAVING_TIMEOUT_MS || document.querySelector(".htmx-request");

export function navigateWhenIdle(url) {
  clearTimeout(retryTimer);
  if (isBusy()) retryTimer = setTimeout(navigateWhenIdle, 200, url);
  else if (url) location.replace(url);
  else location.reload();
}
