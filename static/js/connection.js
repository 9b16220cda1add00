// Shows whether the page is live. On each connection the server sends every region, which resyncs it.
import { isBusy, moveOn } from "./moving.js";
import { now, tick } from "./time.js";

const ACCESS_CHANGED = 4403;
const SILENCE_LIMIT = 12_000;
const indicator = document.getElementById("connection");
const offline = document.getElementById("offline");
let connection;
let heardAt = now();

export function send(message) {
  if (connection?.socket?.readyState === WebSocket.OPEN) connection.socket.send(JSON.stringify(message));
}

function show(isLive) {
  indicator.textContent = isLive ? "Live" : "Offline";
  indicator.classList.toggle("on", isLive);
  indicator.classList.toggle("off", !isLive);
  offline.hidden = isLive;
  if (!isLive) offline.querySelector("time").dateTime = new Date(heardAt).toISOString();
  tick();
}

// A row marked data-same stands for one that the page already has.
htmx.registerExtension("same-rows", {
  htmx_before_morph_node: (_, { newNode }) => !newNode.hasAttribute("data-same"),
});

document.addEventListener("htmx:ws:after:connection", (event) => (connection = event.detail.connection));
document.addEventListener("htmx:ws:after:message:incoming", () => {
  heardAt = now();
  if (!indicator.classList.contains("on")) show(true);
  // If it can't now, the next message asks again.
  if (document.querySelector("[data-reload-when-tasks] #has-tasks") && !document.querySelector("dialog[open]") && !isBusy()) moveOn();
  const next = document.querySelector("[data-go-now]");
  if (next) moveOn(next.href);
});
document.addEventListener("htmx:ws:close", async ({ detail }) => {
  if (detail.code === ACCESS_CHANGED) return isBusy() && show(false), moveOn();
  // Hidden tabs and pages being left close their sockets on purpose.
  if (document.hidden || detail.code === 1000) return;
  show(false);
  // A socket that is refused looks like a server that is down. If it is the session that has ended, say so.
  const page = await fetch("/account", { method: "HEAD", redirect: "manual" }).catch(() => null);
  if (page?.type === "opaqueredirect") moveOn();
});

// The server speaks every few seconds, so silence means a connection that died without closing.
setInterval(() => {
  if (document.hidden || now() - heardAt < SILENCE_LIMIT || indicator.classList.contains("off")) return;
  show(false);
  connection?.socket?.close();
}, 1000);
let hiddenAt;
document.addEventListener("visibilitychange", () => {
  if (document.hidden) hiddenAt = heardAt;
  else if (hiddenAt === heardAt) heardAt = Math.max(heardAt, now() - SILENCE_LIMIT + 3000);
});
// A page restored by the Back button has lost its socket for good.
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
