// This module handles dialogs, notices, copying, and buttons that say why they are disabled.
const dialog = document.getElementById("dialog");
const toasts = document.getElementById("toasts");
const TOAST_MS = 4000;

function showToasts() {
  // The popover is shown anew, so that it rises above an open dialog.
  toasts.togglePopover(false);
  toasts.togglePopover(toasts.childElementCount > 0);
}

function expire(toast) {
  setTimeout(() => (toast.remove(), showToasts()), TOAST_MS);
  showToasts();
}

export function toast(text) {
  expire(toasts.appendChild(Object.assign(document.createElement("p"), { textContent: text })));
}

async function copy(text) {
  try {
    await navigator.clipboard.writeText(await text);
    toast("Copied.");
  } catch {
    toast("The browser didn't allow copying. It does so only over HTTPS or on localhost.");
  }
}

[...toasts.children].forEach(expire);

document.addEventListener(
  "click",
  (event) => {
    const disabled = event.target.closest("[aria-disabled]");
    if (!disabled) return;
    event.preventDefault();
    event.stopPropagation();
    toast(disabled.title);
  },
  true,
);

document.addEventListener("click", ({ target }) => {
  const data = target.closest("button")?.dataset ?? {};
  if (data.dialog) htmx.ajax("GET", data.dialog, { source: dialog, target: dialog, swap: "innerHTML" });
  if ("close" in data) dialog.close();
  if ("copy" in data) copy(data.copy);
  if (data.copyFrom)
    copy(fetch(data.copyFrom, { redirect: "error" }).then((reply) => (reply.ok ? reply.text() : Promise.reject())));
  if ("shortcuts" in data) document.getElementById("shortcuts").showModal();
});

new MutationObserver(() => {
  if (!dialog.childElementCount) return;
  if (!dialog.open) dialog.showModal();
  dialog.querySelector("[aria-invalid=true]")?.focus();
}).observe(dialog, { childList: true });

dialog.addEventListener("close", () => {
  if (dialog.querySelector("[data-reload-on-close]")) location.reload();
  if (!dialog.open) dialog.replaceChildren();
});
document.addEventListener("done", ({ detail }) => (dialog.close(), toast(detail.message)));
document.addEventListener("htmx:response:error", ({ detail: { ctx } }) => {
  const isOurs = ctx.response.headers.get("content-type")?.startsWith("text/plain");
  toast(isOurs ? ctx.text : `That didn't work: HTTP ${ctx.response.status}.`);
});
document.addEventListener("htmx:error", () =>
  toast("Tasklens didn't answer. Check whether the action took effect before you try again."),
);

// A double click on "Run" must not run a tool twice.
document.addEventListener("submit", (event) => {
  if (!("once" in event.target.dataset)) return;
  if (event.target.dataset.once) event.preventDefault();
  event.target.dataset.once = "sent";
});

document.addEventListener("change", ({ target }) => {
  if (!target.dataset.readInto || !target.files[0]) return;
  const reader = new FileReader();
  reader.onload = () => (document.getElementById(target.dataset.readInto).value = reader.result);
  // Unlike File.text, FileReader honours a byte order mark.
  reader.readAsText(target.files[0]);
});
