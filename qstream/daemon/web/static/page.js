// Asks the daemon each second. Without an answer, nothing on the page may look current.

import { html, update } from "./dom.js";
import { WIND_UNITS, chooseWindUnit, clock, windUnit } from "./format.js";
import { Overview } from "./overview.js";
import { StreamView } from "./stream.js";

const EVERY_MS = 1000;
const PATIENCE_MS = 4000;
const MARKS = { bad: "▲ ", unknown: "? ", plain: "… ", good: "✓ " };

const main = document.querySelector("main");
const verdict = document.querySelector("#verdict");
const query = new URLSearchParams(location.search);
const view = query.has("stream")
  ? new StreamView(main, query.get("stage") ?? "", query.get("stream"), refresh)
  : new Overview(main);
let answers = null;
let answeredAt = null;
let asked = 0;

function announce(findings) {
  const [kind, first] = findings[0];
  verdict.className = `verdict ${kind}`;
  update(verdict, MARKS[kind] + findings.map(([, text]) => text).join(" · "));
  document.title = `${kind === "good" ? "" : `${MARKS[kind]}${first} · `}${view.name ?? "qstream"}`;
}

function goBlind(cause) {
  document.body.classList.add("blind");
  const since = answeredAt ? ` since ${clock(answeredAt / 1000)}. All below is out of date` : "";
  announce([["bad", `${cause}${since}`]]);
}

function draw() {
  if (answers && !document.body.classList.contains("blind")) announce(view.show(...answers));
}

async function ask(path) {
  // An address may hold the token as its password, which fetch refuses.
  const url = new URL(path, location.origin + location.pathname);
  const response = await fetch(url, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (!response.ok) throw new Error(`The daemon refuses (${response.status})`);
  return response.json();
}

async function refresh() {
  const mine = ++asked;
  try {
    const fresh = await Promise.all(view.paths.map(ask));
    if (mine !== asked) return;
    [answers, answeredAt] = [fresh, Date.now()];
    document.body.classList.remove("blind");
  } catch (error) {
    if (mine === asked)
      goBlind(error.name === "Error" ? error.message : "No answer from the daemon");
    return;
  }
  try {
    draw();
  } catch (error) {
    goBlind("This page can't draw what the daemon sends");
    throw error;
  }
}

async function keepRefreshing() {
  try {
    await refresh();
  } finally {
    setTimeout(keepRefreshing, EVERY_MS);
  }
}

const unit = document.querySelector("#unit");
unit.append(...Object.keys(WIND_UNITS).map((name) => html("option", {}, name)));
chooseWindUnit();
unit.value = windUnit();
unit.addEventListener("change", () => (chooseWindUnit(unit.value), draw()));
addEventListener("resize", draw);
// A tab that slept holds old data until its next answer.
document.addEventListener("visibilitychange", () => {
  if (document.hidden) return;
  if (answeredAt && Date.now() - answeredAt > PATIENCE_MS) goBlind("No answer from the daemon");
  refresh();
});
keepRefreshing();
