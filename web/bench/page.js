// Times the page on a store: KUBETWIN=BINARY node bench/page.js STORE

import { resolve } from "node:path";
import { launch, serve, visit } from "../test/browser.js";

const [browser, server] = [await launch(), await serve(["serve", "--store", resolve(process.argv[2])])];
const report = (what, times) => {
  times.sort((a, b) => a - b);
  console.log(`${what}: ${times[times.length >> 1].toFixed(0)} ms; at most ${times.at(-1).toFixed(0)} ms`);
};

/** From a key until the frame after the last answer that it called for. */
const pressed = (key) =>
  new Promise((done) => {
    const began = performance.now();
    const painted = () => new Promise((next) => requestAnimationFrame(() => setTimeout(next)));
    document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
    painted().then(async () => {
      const moved = performance.now() - began;
      while (window.calls.size > 0) await Promise.all(window.calls).then(painted);
      done([moved, performance.now() - began]);
    });
  });

function countCalls() {
  const send = window.fetch;
  window.calls = new Set();
  window.fetch = async (...request) => {
    const response = send(...request);
    const call = response.then((it) => it.clone().arrayBuffer()).catch(() => {});
    if (!`${request[0]}`.endsWith("Incidents")) window.calls.add(call);
    call.then(() => window.calls.delete(call));
    return response;
  };
}

async function followCursor(what, page) {
  const times = [];
  for (let step = 0; step < 20; step++) times.push(await page.evaluate(pressed, "ArrowLeft"));
  for (const [at, part] of ["the cursor moves", "every panel has followed"].entries())
    report(
      `${what}, ${part}`,
      times.map((it) => it[at]),
    );
}

await visit(browser, `${server.url}/livez`, async (page) => {
  await page.addInitScript(countCalls);
  const began = performance.now();
  await page.goto(server.url);
  await page.waitForFunction(() => document.querySelector(".row.pod"));
  report("pods are painted", [performance.now() - began]);
  await page.waitForFunction(() => document.querySelector("nav .summary"), null, { timeout: 120_000 });
  report("the first incidents are listed", [performance.now() - began]);
  await followCursor("at once", page);
  await page.locator(".row.pod").first().click();
  await followCursor("with a pod selected", page);
  await page.waitForLoadState("networkidle", { timeout: 120_000 });
  await followCursor("once the search for incidents is over", page);
}).finally(() => browser.close().then(server.stop));
