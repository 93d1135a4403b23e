// The view and its parameters are in the URL fragment, so that reloading, going back and sharing a link all work.
import { useEffect, useState } from "preact/hooks";
import type { FullKey } from "../../model/keys.ts";
import { toSearchParams } from "../api-client.ts";
import { consumeSignInLink } from "./api.ts";
import { refreshAll } from "./polling.ts";

export type ViewParams = Record<string, string | undefined>;

export interface Route {
  view: string;
  params: ViewParams;
  /** The scroll position that this entry of the browser's history had. */
  scrollY: number;
}

export function readRoute(): Route {
  if (consumeSignInLink()) refreshAll();
  const [, view = "", query] = /^#\/([^?]*)(.*)/.exec(location.hash) ?? [];
  return { view, params: Object.fromEntries(new URLSearchParams(query)), scrollY: history.state?.scrollY ?? 0 };
}

export function useRoute(): Route {
  const [route, setRoute] = useState(readRoute);
  useEffect(() => {
    const onHashChange = (): void => setRoute(readRoute());
    addEventListener("hashchange", onHashChange);
    return () => removeEventListener("hashchange", onHashChange);
  }, []);
  return route;
}

export function buildHref(view: string, params: object = {}): string {
  const query = String(toSearchParams(params));
  return query ? `#/${view}?${query}` : `#/${view}`;
}

export const buildTriggerHref = ({ group, name }: FullKey): string =>
  buildHref("trigger", { name, group: group === "DEFAULT" ? undefined : group });

/** Changes parameters of the current view, and returns to its first page, without adding an entry to the browser's history. */
export function updateViewParams(changes: ViewParams): void {
  const { view, params } = readRoute();
  location.replace(buildHref(view, { ...params, cursors: undefined, ...changes }));
}

const SCROLL_SAVE_DELAY_MS = 100;
const SCROLL_RESTORE_TIMEOUT_MS = 10_000;

/** Scrolls to `targetY` once the view has loaded enough content, and then saves the position. Returns a cleanup function. */
export function trackScrollPosition(targetY: number): () => void {
  const controller = new AbortController();
  const { signal } = controller;
  let isRestoring = true;
  let saveTimer: number | undefined;
  const stopRestoring = (): void => {
    isRestoring = false;
    observer.disconnect();
  };
  const observer = new ResizeObserver(() => {
    scrollTo(0, targetY);
    if (scrollY >= targetY - 1) stopRestoring();
  });
  const save = (): unknown => isRestoring || history.replaceState({ scrollY }, "");
  const scheduleSave = (): void => {
    clearTimeout(saveTimer);
    saveTimer = window.setTimeout(save, SCROLL_SAVE_DELAY_MS);
  };
  history.scrollRestoration = "manual";
  observer.observe(document.body);
  const restoreTimer = setTimeout(stopRestoring, SCROLL_RESTORE_TIMEOUT_MS);
  for (const type of ["wheel", "keydown", "pointerdown"]) addEventListener(type, stopRestoring, { signal });
  addEventListener("scroll", scheduleSave, { signal });
  addEventListener("click", save, { signal, capture: true });
  return () => {
    stopRestoring();
    controller.abort();
    clearTimeout(saveTimer);
    clearTimeout(restoreTimer);
  };
}
