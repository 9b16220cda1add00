// This module autocompletes the search box. The server makes the suggestions, so the language is defined once.
const input = document.getElementById("search");
const options = document.getElementById("suggestions");
let pendingRequest;

function open(isOpen) {
  options.hidden = !isOpen;
  input.setAttribute("aria-expanded", isOpen);
  input.removeAttribute("aria-activedescendant");
}

function close() {
  pendingRequest?.abort();
  open(false);
}

function highlight(option) {
  option.setAttribute("aria-selected", "true");
  input.setAttribute("aria-activedescendant", option.id);
}

async function suggest() {
  pendingRequest?.abort();
  pendingRequest = new AbortController();
  // What was highlighted completes text that has since changed.
  options.querySelector("[aria-selected=true]")?.removeAttribute("aria-selected");
  const typed = new URLSearchParams({ typed: input.value.slice(0, input.selectionStart) });
  try {
    const reply = await fetch(`/tasks/suggestions?${typed}`, { signal: pendingRequest.signal, redirect: "error" });
    const html = reply.ok ? await reply.text() : "";
    // The user may have highlighted an option while this reply was on its way.
    const chosen = options.querySelector("[aria-selected=true]")?.dataset.completed;
    options.innerHTML = html;
    open(options.childElementCount > 0);
    const same = [...options.children].find(({ dataset }) => dataset.completed === chosen);
    if (same) highlight(same);
  } catch {
    // The next keystroke aborted this request, or the page is offline. Neither needs a message.
  }
}

function accept(option) {
  const { completed } = option.dataset;
  input.value = completed + input.value.slice(input.selectionStart).replace(/^\S*\s?/, "");
  input.setSelectionRange(completed.length, completed.length);
  completed.endsWith(" ") ? close() : suggest();
}

function onKey(event) {
  if (options.hidden) return event.key === "ArrowDown" ? suggest() : event.key === "Escape" && input.blur();
  const all = [...options.children];
  const current = options.querySelector("[aria-selected=true]");
  if (event.key === "ArrowDown" || event.key === "ArrowUp") {
    const next =
      event.key === "ArrowDown"
        ? all[(all.indexOf(current) + 1) % all.length]
        : all.at(Math.max(all.indexOf(current), 0) - 1);
    current?.removeAttribute("aria-selected");
    highlight(next);
  } else if (current && (event.key === "Enter" || event.key === "Tab")) accept(current);
  else if (event.key === "Escape") close();
  else return;
  event.preventDefault();
}

if (input) {
  input.addEventListener("input", suggest);
  input.addEventListener("click", suggest);
  input.addEventListener("blur", close);
  input.addEventListener("keydown", onKey);
  options.addEventListener("mousedown", (event) => {
    event.preventDefault();
    const option = event.target.closest("li");
    if (option) accept(option);
  });
  input.form.querySelector("[data-submit]").addEventListener("change", () => input.form.submit());
}
