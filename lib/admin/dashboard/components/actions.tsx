import { useEffect, useState } from "preact/hooks";
import { type CitrineError, getErrorMessage } from "../../../common/errors.ts";
import { callApi, type Trigger } from "../api.ts";
import { formatKey, pluralize, summarizeEntry } from "../format.ts";
import { refreshAll, useStatus } from "../polling.ts";

interface ToastMessage {
  text: string;
  failed: boolean;
  isPersistent?: boolean;
}

const TOAST_DURATION_MS = 8000;
let showToast: (toast: ToastMessage) => void = () => {};

/** Shows the result of the latest action. */
export function Toast() {
  const [toast, setToast] = useState<ToastMessage | undefined>(undefined);
  useEffect(() => {
    showToast = setToast;
    const timer = setTimeout(() => toast?.isPersistent || setToast(undefined), TOAST_DURATION_MS);
    return () => clearTimeout(timer);
  }, [toast]);
  return (
    <div class="toast" role="status">
      {toast && <p class={toast.failed ? "error" : undefined}>{toast.text}</p>}
    </div>
  );
}

interface ActionButtonProps {
  label: string;
  /** The object of the action, for screen readers. */
  target: string;
  /** If set, the user must confirm this question first. A function may return undefined to ask nothing. */
  confirmation?: string | (() => Promise<string | undefined>);
  danger?: boolean;
  /** Returns what the user has entered. Different input makes a different request. */
  getInput?(): string;
  /** Returns the success message. `requestId` stays the same until the outcome of a request is known. */
  onExecute(requestId: string): Promise<string>;
}

/** A request that failed with any other code may still have been applied. */
const REJECTION_CODES =
  /^(INVALID_.*|UNAUTHORIZED|CROSS_SITE|FORBIDDEN|READ_ONLY|NOT_FOUND|ALREADY_EXISTS|IN_USE|CONFLICT|TOO_LARGE|NEVER_FIRES|UNSUPPORTED)$/;

/** The ids of the requests whose outcome is unknown. They outlive their buttons, which an outage may unmount. */
const unresolvedRequestIds = new Map<string, string>();

export function ActionButton({ label, target, confirmation, danger, getInput, onExecute }: ActionButtonProps) {
  const [busy, setBusy] = useState(false);
  if (useStatus().readOnly) return null;
  const handleClick = async (event: MouseEvent): Promise<void> => {
    // By the second click of a double click, this may be the opposite action, or the button of the next row.
    if (busy || event.detail > 1) return;
    setBusy(true);
    const actionKey = JSON.stringify([label, target, getInput?.()]);
    const earlierId = unresolvedRequestIds.get(actionKey);
    try {
      const question = typeof confirmation === "function" ? await confirmation() : confirmation;
      if (!question || confirm(question)) {
        const requestId = earlierId ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
        unresolvedRequestIds.set(actionKey, requestId);
        const message = await onExecute(requestId);
        unresolvedRequestIds.delete(actionKey);
        showToast({ text: earlierId ? `Repeated the earlier request. ${message}` : message, failed: false });
      }
    } catch (error) {
      const isUnknown = unresolvedRequestIds.has(actionKey) && !REJECTION_CODES.test((error as CitrineError).code);
      const suffix = isUnknown
        ? ` The outcome of “${label}” is unknown: it may still take effect. It is safe to repeat.`
        : "";
      // A rejected repeat says nothing about the earlier request.
      if (!isUnknown && !earlierId) unresolvedRequestIds.delete(actionKey);
      showToast({ text: getErrorMessage(error) + suffix, failed: true, isPersistent: isUnknown });
    }
    setBusy(false);
    refreshAll();
  };
  return (
    <button
      type="button"
      class={danger ? "danger" : undefined}
      aria-label={`${label} ${target}`}
      aria-disabled={busy}
      onClick={handleClick}
    >
      {label}
    </button>
  );
}

export const formatInterruptResult = ({ count }: { count: number }): string =>
  count === 0 ? "The run had already ended." : `Interrupted ${pluralize(count, "run")}.`;

const FIRE_START_DELAY_MS = 500;

/** Reports what became of a new fire, which an overlap policy may skip and a limit may block. */
export async function describeNewFire(target: string, { fireId }: { fireId: string }): Promise<string> {
  await new Promise((resolve) => setTimeout(resolve, FIRE_START_DELAY_MS));
  const [fire, history] = await Promise.all([
    callApi("GET /api/fires/get", { id: fireId }).catch(() => undefined),
    callApi("GET /api/history", { fire: fireId, limit: 1 }).catch(() => undefined),
  ]);
  const entry = history?.items[0];
  if (entry?.outcome === "skipped") return `${target} did not run: ${summarizeEntry(entry)}`;
  if (fire?.state === "cancelled") return `${target} did not run: ${fire.message}`;
  if (fire?.state === "running") return `Started ${target}.`;
  if (fire && fire.state !== "pending") return `${target} ran and ${fire.state}.`;
  return `Queued ${target}.${fire?.waitingFor ? ` It waits for: ${fire.waitingFor}.` : ""}`;
}

/** Pause, resume or restore, depending on the state. It is one button, so that it keeps the keyboard focus. */
export function TriggerStateButton({ trigger: { group, name, state } }: { trigger: Trigger }) {
  const key = { group, name };
  const target = formatKey(key);
  if (state === "removed" || state === "finished") {
    const restore = () => callApi("POST /api/triggers/restore", key).then(() => `Restored ${target}.`);
    return (
      <ActionButton
        label="Restore"
        target={target}
        confirmation={state === "finished" ? `Restart ${target}? It has finished, and will run again.` : undefined}
        onExecute={restore}
      />
    );
  }
  if (state === "paused") {
    const resume = async () => (await callApi("POST /api/triggers/resume", key)).message;
    const getQuestion = async () => {
      const { missed, message } = await callApi("GET /api/triggers/missed", key);
      return missed > 0 ? `Resume ${target}? ${message}` : undefined;
    };
    return <ActionButton label="Resume" target={target} confirmation={getQuestion} onExecute={resume} />;
  }
  const pause = () => callApi("POST /api/triggers/pause", key).then(() => `Paused ${target}.`);
  return <ActionButton label="Pause" target={target} onExecute={pause} />;
}

export function TriggerActions({ trigger }: { trigger: Trigger }) {
  const key = { group: trigger.group, name: trigger.name };
  const target = formatKey(key);
  const isActive = trigger.removedAt === undefined;
  return (
    <div class="actions">
      {isActive && (
        <ActionButton
          label="Fire now"
          target={target}
          confirmation={`Run ${target} now?`}
          onExecute={async (requestId) =>
            describeNewFire(target, await callApi("POST /api/triggers/fire", { ...key, requestId }))
          }
        />
      )}
      <TriggerStateButton trigger={trigger} />
      {isActive && (
        <ActionButton
          label="Remove"
          target={target}
          confirmation={`Remove ${target}? It will not fire again unless it is restored.`}
          danger
          onExecute={() => callApi("POST /api/triggers/remove", key).then(() => `Removed ${target}.`)}
        />
      )}
    </div>
  );
}
