// The twin's service, and answers that follow the page's state.

import { Code, ConnectError, createClient } from "@connectrpc/connect";
import { createGrpcWebTransport } from "@connectrpc/connect-web";
import { computed, effect, type ReadonlySignal, signal, untracked } from "@preact/signals";
import { TwinService } from "./generated/kubetwin/v1/service_pb";
import { view } from "./view";

export const needsToken = signal(false);

export function openWith(token: string) {
  sessionStorage.setItem("token", token.trim());
  location.reload();
}

export const twin = createClient(
  TwinService,
  createGrpcWebTransport({
    baseUrl: new URL(".", location.href).href,
    interceptors: [
      (next) => (request) => {
        const token = sessionStorage.getItem("token");
        if (token) request.header.set("authorization", `Bearer ${token.replace(/[^!-~]/g, "?")}`);
        request.header.set("kubetwin-cluster", view.cluster.peek().replace(/[^!-~]/g, "?"));
        return next(request);
      },
    ],
  }),
);

export interface Answer<T> {
  value?: T;
  error?: string;
  /** The value, if there is one, is for an earlier form of the same question. */
  isPending: boolean;
}

export interface Question<T> {
  /** While this stays the same, the old answer is shown until the new one comes. */
  about: unknown;
  /** What else the answer depends on. */
  when?: unknown;
  ask: (options: { signal: AbortSignal }) => Promise<T>;
}

export function explain(error: unknown): string {
  const { code, rawMessage } = ConnectError.from(error);
  if (code === Code.Unauthenticated || code === Code.PermissionDenied) needsToken.value = true;
  return rawMessage.replace("\nhint: ", "; ");
}

const written = (value: unknown) => JSON.stringify(value, (_, it) => (typeof it === "bigint" ? `${it}` : it));

/** Keeps one call in flight, so that a dragged cursor is followed as fast as the server can answer. */
export function follow<T>(question: () => Question<T> | undefined): ReadonlySignal<Answer<T>> {
  const [answer, current] = [signal<Answer<T>>({ isPending: false }), computed(question)];
  const about = computed(() => current.value && written(current.value.about));
  const whole = computed(() => current.value && written([current.value.about, current.value.when]));
  let call: AbortController | undefined;

  async function refresh() {
    const [asked, ask] = [whole.value, current.value?.ask];
    answer.value = { ...answer.value, isPending: ask !== undefined };
    if (!ask || call) return;
    const own = new AbortController();
    call = own;
    const outcome = await ask({ signal: own.signal }).then(
      (value) => ({ value }),
      (error) => ({ error: explain(error) }),
    );
    if (own.signal.aborted) return;
    call = undefined;
    answer.value = { ...outcome, isPending: false };
    if (whole.value !== asked) void refresh();
  }

  let lastAbout: string | undefined;
  effect(() => {
    const [nowAbout] = [about.value, whole.value];
    untracked(() => {
      if (nowAbout !== lastAbout) {
        call?.abort();
        [call, lastAbout, answer.value] = [undefined, nowAbout, { isPending: false }];
      }
      void refresh();
    });
  });
  return answer;
}

export async function gather<Page, Item>(pages: AsyncIterable<Page>, items: (page: Page) => Item[]): Promise<Item[]> {
  const all: Item[][] = [];
  for await (const page of pages) all.push(items(page));
  return all.flat();
}
