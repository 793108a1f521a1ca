import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { after, test } from "node:test";
import { BINARY, launch, serve, visit } from "./browser.js";

const [browser, demo] = [await launch(), await serve(["demo"])];
after(() => browser.close().then(demo.stop));

const onDemo = (query, work, options) => visit(browser, `${demo.url}/${query}`, work, options);
const shows = (place, text) => place.getByText(text).first().waitFor();
const incident = (page, words) => page.getByRole("navigation").getByRole("button", { name: words });
const podRows = (page) => page.locator(".row.pod");
const hasRows = (page, count) =>
  page.waitForFunction((it) => document.querySelectorAll(".row.pod").length === it, count);
const clockIs = (page, time) => shows(page.locator("header time"), time);

function pod(time, name, message) {
  const conditions = [{ type: "PodScheduled", status: "False", lastTransitionTime: time, message }];
  const metadata = { name, namespace: "shop", uid: name, resourceVersion: "1", creationTimestamp: time };
  const object = { kind: "Pod", metadata, spec: { containers: [{ name: "app" }] }, status: { conditions } };
  return { time, type: "ADDED", object };
}

test("the front page leads to the cause of the IP exhaustion, and to its record", () =>
  onDemo("", async (page) => {
    assert.match(
      await incident(page, /critical|major|minor/)
        .first()
        .innerText(),
      /^critical/,
    );
    await incident(page, /network-ip-exhausted/).click();
    const why = page.getByRole("region", { name: "Why" });
    await shows(why, "The range has 6 addresses and 5 pods use one");
    await hasRows(page, 4);
    await why
      .getByRole("button", { name: /^record/ })
      .first()
      .click();
    await shows(why.locator("pre"), '"reason": "FailedCreatePodSandBox"');
    await podRows(page).first().getByRole("button").click();
    await shows(page.locator(".row.detail"), "waiting: ContainerCreating");
  }));

test("the front page leads to the taint behind the pending pods, and the switch shows the way out", () =>
  onDemo("", async (page) => {
    await incident(page, /web\/ignoring/).click();
    await shows(page.getByRole("region", { name: "Incident" }), "Node c1: taint maintenance=true:NoSchedule added");
    await shows(page.getByRole("region", { name: "Why" }), "its only node, c1, is tainted");
    await shows(page.locator(".zone", { hasText: "zone-c counts 0" }), "maintenance=true");
    await shows(page.locator(".skew"), "maxSkew 1");
    await shows(page.getByRole("row", { name: /^a1/ }), "topology spread");
    await page.getByRole("checkbox", { name: "nodeTaintsPolicy" }).check();
    await shows(page, "zone-c excluded");
    await shows(page.getByRole("row", { name: /^a1/ }), "fits");
  }));

test("time and selection survive a reload, and the back button undoes a choice", () =>
  onDemo("", async (page) => {
    await incident(page, /network-ip-exhausted/).click();
    await page.reload();
    await clockIs(page, "13:22:35");
    await shows(page.getByRole("region", { name: "Why" }), "worker-6964ddc6d9-cdgv6");
    await page.goBack();
    await clockIs(page, "13:25:53");
    assert.equal(await page.getByRole("complementary").count(), 0);
  }));

test("keys, dragging and playing move the one cursor, and the explanation follows", () =>
  onDemo("?namespace=billing&at=2027-01-02T13:20:30Z", async (page) => {
    await hasRows(page, 1);
    await page.getByRole("tree").focus();
    for (const key of Array(6).fill("ArrowDown")) await page.keyboard.press(key);
    const why = page.getByRole("region", { name: "Why" });
    await shows(why, 'configmap "settings" not found');
    await page.keyboard.press("Enter");
    await shows(page.locator(".row.detail"), "PodScheduled");
    await page.keyboard.press("Shift+ArrowRight");
    await clockIs(page, "13:21:04");
    await shows(why, "is ready");
    await shows(page.getByRole("region", { name: "Start-up" }), "volumes");
    await shows(page.getByRole("region", { name: "Changes to the object" }), "status.phase");
    const axis = await page.getByRole("slider").boundingBox();
    await page.mouse.move(axis.x + 50, axis.y + 5);
    await page.mouse.down();
    await page.mouse.move(axis.x + axis.width * 0.95, axis.y + 80);
    await page.mouse.up();
    await shows(why, "node-not-ready");
    await page.keyboard.press("p");
    await clockIs(page, "13:25:53");
  }));

test("each filter and grouping narrows or arranges the rows", async () => {
  const cases = [
    ["Namespace", "batch", 9],
    ["Label=value", "app=honoring", 6],
    ["Node", "a2", 9],
    ["Find", "QUORUM", 5],
  ];
  await onDemo("", async (page) => {
    for (const [name, value, count] of cases) {
      await page.getByRole("searchbox", { name, exact: true }).fill(value);
      await hasRows(page, count);
      await page.getByRole("button", { name: "kubetwin" }).click();
      await shows(page, "58 pods");
    }
    await page.getByLabel("Cause").selectOption("network-ip-exhausted");
    await hasRows(page, 4);
    assert.equal(await incident(page, /critical|major|minor/).count(), 1);
    await page.getByLabel("pods by").selectOption("zone");
    await shows(page.locator(".row.heading"), "zone-a");
  });
});

test("the theme follows the system until it is switched", () =>
  onDemo(
    "",
    async (page) => {
      const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
      await page.getByRole("button", { name: "Light" }).waitFor();
      assert.equal(await background(), "rgb(21, 24, 29)");
      await page.getByRole("button", { name: "Light" }).click();
      assert.equal(await background(), "rgb(255, 255, 255)");
    },
    { colorScheme: "dark" },
  ));

test("live mode follows the record, hatches its gaps, and shows a cluster's markup as text", async (t) => {
  const [server, markup] = [await serve(["serve"]), "<img src=x onerror=alert(1)>"];
  t.after(server.stop);
  await visit(browser, `${server.url}/?live=1`, async (page) => {
    await shows(page, "The record is empty");
    server.importing([pod("2027-01-02T03:00:00Z", "first", "")]);
    await hasRows(page, 1);
    server.importing([pod("2027-01-02T03:12:00Z", "<b>late", markup)]);
    await clockIs(page, "03:12:00");
    await page.locator(".overlay .gap").waitFor();
    await podRows(page).getByTitle("<b>late").click();
    await shows(page.getByRole("region", { name: "Why" }), markup);
    assert.equal(await page.locator("img, .row b").count(), 0);
  });
});

test("with a read token, the page asks for it and shows nothing before", async (t) => {
  const token = "0123456789abcdef%";
  const server = await serve(["serve", "--read-token-file", "token"], (folder) =>
    writeFileSync(`${folder}/token`, token),
  );
  t.after(server.stop);
  server.importing([pod("2027-01-02T03:00:00Z", "private", "")]);
  await visit(browser, server.url, async (page) => {
    await page.getByLabel("Read token").fill("not the right token");
    await page.keyboard.press("Enter");
    await shows(page, "That token does not allow reading");
    await page.getByLabel("Read token").fill(token);
    await page.keyboard.press("Enter");
    await hasRows(page, 1);
  });
});

test("a server of several clusters asks for one, and its menu leads to the other", async () => {
  const prepare = (cwd) => {
    for (const name of ["east", "west"]) {
      const input = JSON.stringify(pod("2027-01-02T03:00:00Z", `in-${name}`, "0/0 nodes are available"));
      execFileSync(BINARY, ["import", "-", "--store", name], { cwd, input });
    }
  };
  const fleet = await serve(["serve", "--cluster", "east=east", "--cluster", "west=west"], prepare);
  await visit(browser, fleet.url, async (page) => {
    await shows(page, "Choose a cluster.");
    for (const name of ["west", "east"]) {
      await page.getByRole("combobox", { name: "Cluster" }).selectOption(name);
      await shows(podRows(page), `in-${name}`);
    }
  }).finally(fleet.stop);
});

test("a busy record opens on its last part, and finds an incident before that", async () => {
  const prepare = (cwd) => {
    const time = (step) => new Date(Date.UTC(2027, 0, 2, 3) + step * 7).toISOString();
    const beat = (_, step) => ({ time: time(step), type: "ADDED", object: { kind: "Lease", metadata: { name: "a" } } });
    const lines = [pod(time(0), "early", "0/0 nodes are available"), ...Array.from({ length: 170_001 }, beat)];
    execFileSync(BINARY, ["import", "-", "--store", "store"], {
      cwd,
      input: lines.map((it) => JSON.stringify(it)).join("\n"),
    });
  };
  const busy = await serve(["serve"], prepare);
  await visit(browser, busy.url, async (page) => {
    await shows(podRows(page), "early");
    await incident(page, /03:00:00/).waitFor();
  }).finally(busy.stop);
});
