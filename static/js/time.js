// This module fills in <time data-show> elements, and keeps them ticking by the server's clock.
const skew =
  Number(document.documentElement.dataset.clock) -
  performance.timeOrigin -
  performance.getEntriesByType("navigation")[0].responseStart;
export const now = () => Date.now() + skew;

const UNITS = [
  [86400, "d", 3600, "h"],
  [3600, "h", 60, "min"],
  [60, "min", 1, "s"],
];

// This uses the same wording as tasks_bridge.common.formatting.span, in whole seconds.
function formatDuration(seconds, brief) {
  const whole = Math.max(Math.floor(seconds), 0);
  for (const [size, unit, smaller, smallerUnit] of UNITS) {
    if (whole < size) continue;
    const rest = Math.floor((whole % size) / smaller);
    return `${Math.floor(whole / size)} ${unit}${rest && !brief && whole < 10 * size ? ` ${rest} ${smallerUnit}` : ""}`;
  }
  return `${whole} s`;
}

const formatter = (options) => new Intl.DateTimeFormat(undefined, { hourCycle: "h23", ...options }).format;
const STYLES = {
  since: (at) => formatDuration((now() - at) / 1000),
  ago: (at) => (now() - at < 2000 ? "just now" : `${formatDuration((now() - at) / 1000, true)} ago`),
  local: formatter({ dateStyle: "medium", timeStyle: "medium" }),
  clock: formatter({ timeStyle: "medium" }),
  minute: formatter({ timeStyle: "short" }),
  day: formatter({ month: "short", day: "numeric" }),
};

export function tick() {
  for (const element of document.querySelectorAll("time[data-show][datetime]")) {
    const text = STYLES[element.dataset.show](Date.parse(element.dateTime));
    if (element.textContent !== text) element.textContent = text;
  }
}

tick();
setInterval(tick, 1000);
// The observer runs before the next paint, so that a new row never shows without its time.
new MutationObserver((changes) => {
  if (changes.some(({ type, target }) => type === "attributes" || target.tagName !== "TIME")) tick();
}).observe(document.body, { childList: true, subtree: true, attributeFilter: ["datetime", "data-show"] });
