// Starts the real binary and a real browser, and fails a test whose page logs an error.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { chromium } from "playwright-core";

export const BINARY = process.env.KUBETWIN ?? fileURLToPath(new URL("../../target/debug/kubetwin", import.meta.url));

export function launch() {
  const executablePath = process.env.CHROMIUM ?? `${execFileSync("which", ["chromium"])}`.trim();
  return chromium.launch({ executablePath });
}

/** `prepare` gets the folder that the server will run in, where `store` is its store. */
export async function serve(words, prepare = () => {}) {
  const cwd = mkdtempSync(join(tmpdir(), "kubetwin-"));
  const options = { cwd, env: { HOME: cwd, KUBETWIN_STORE: "store" } };
  prepare(cwd);
  const server = spawn(BINARY, [...words, "--listen", "127.0.0.1:0"], {
    ...options,
    stdio: ["ignore", "ignore", "pipe"],
  });
  const stop = () => {
    server.kill("SIGKILL");
    rmSync(cwd, { recursive: true, maxRetries: 3 });
  };
  const importing = (lines) =>
    execFileSync(BINARY, ["import", "-"], { ...options, input: lines.map((it) => `${JSON.stringify(it)}\n`).join("") });
  for await (const line of createInterface(server.stderr)) {
    const url = line.match(/Serving .* on (\S+)/)?.[1];
    if (url) return { url, stop, importing };
  }
  throw new Error("the server did not start");
}

export async function visit(browser, url, work, options = {}) {
  const context = await browser.newContext({ viewport: { width: 1440, height: 900 }, timezoneId: "UTC", ...options });
  const [page, errors] = [await context.newPage(), []];
  page.on("console", (message) => message.type() === "error" && errors.push(message.text()));
  page.on("pageerror", (error) => errors.push(error.stack));
  page.on("request", (request) => request.url().startsWith(new URL(url).origin) || errors.push(request.url()));
  try {
    await page.goto(url);
    await work(page);
  } finally {
    await context.close();
    assert.deepEqual(errors, []);
  }
}
