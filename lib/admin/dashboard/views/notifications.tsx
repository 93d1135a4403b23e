import { callApi } from "../api.ts";
import { AsyncContent, Badge, Heading, Panel, Table, Time } from "../components/widgets.tsx";
import { usePolling } from "../polling.ts";

type Notification = Record<"at" | "destination" | "event" | "subject", string> & {
  attempt?: number;
  error?: string | undefined;
};

const COLUMNS = {
  Subject: ({ subject }: Notification) => <b>{subject}</b>,
  Event: ({ event }: Notification) => event,
  Destination: ({ destination }: Notification) => destination,
  Time: ({ at }: Notification) => <Time at={at} isPast />,
};

const getRowKey = ({ at, destination, event, subject }: Notification): string =>
  JSON.stringify([at, destination, event, subject]);

export function NotificationsView() {
  const pollState = usePolling(() => callApi("GET /api/notifications"));
  return (
    <>
      <Heading title="Notifications" />
      <AsyncContent state={pollState}>
        {({ waiting, deliveries }) => (
          <>
            <Panel title="Not yet delivered">
              <Table
                rows={waiting}
                getRowKey={getRowKey}
                emptyMessage="No notification is waiting."
                columns={{ ...COLUMNS, Attempts: ({ attempt }) => attempt }}
              />
            </Panel>
            <Panel title="Deliveries">
              <Table
                rows={deliveries}
                getRowKey={getRowKey}
                emptyMessage="No notification has been sent."
                columns={{
                  ...COLUMNS,
                  Outcome: ({ error }) =>
                    error === undefined ? <Badge kind="sent" /> : <span class="error">{error}</span>,
                }}
              />
            </Panel>
          </>
        )}
      </AsyncContent>
    </>
  );
}
