import type { ApiInput } from "../../routes/index.ts";
import { callApi } from "../api.ts";
import { pluralize } from "../format.ts";
import { ActionButton } from "./actions.tsx";

const ACTIONS = {
  Retry: ["POST /api/fires/retry", "Retried"],
  Cancel: ["POST /api/fires/cancel", "Cancelled"],
  Delete: ["POST /api/fires/delete", "Deleted"],
} as const;

interface FireActionsProps {
  actions: readonly (keyof typeof ACTIONS)[];
  /** Describes `selection`, such as "3 failed fires of mail". */
  target: string;
  /** Adds "all" to the labels. */
  isAll?: boolean;
  selection: ApiInput<"POST /api/fires/delete"> | ApiInput<"POST /api/fires/cancel">;
}

export function FireActions({ actions, target, isAll, selection }: FireActionsProps) {
  return (
    <div class="actions">
      {actions.map((action) => {
        const [route, pastTense] = ACTIONS[action];
        const label = isAll ? `${action} all` : action;
        const execute = async () => `${pastTense} ${pluralize((await callApi(route, selection)).count, "fire")}.`;
        return (
          <ActionButton
            key={action}
            label={label}
            target={target}
            confirmation={`${label} ${target}?`}
            danger={action !== "Retry"}
            onExecute={execute}
          />
        );
      })}
    </div>
  );
}
