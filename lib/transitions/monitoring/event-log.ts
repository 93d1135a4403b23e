// Rare events that an operator must still see after a restart, or from another node.
import type { NodeRecord } from "../../model/records.ts";
import { compareIds } from "../../model/tables.ts";
import type { ChangeSet } from "../../store/change-set.ts";
import type { RecordView } from "../../store/store.ts";

/** The extension records whose kind starts with this describe one store's own past, so an import omits them. */
export const MONITORING_KIND_PREFIX = "monitoring/";

interface LoggedEvent {
  readonly id: string;
  readonly at: number;
}

/** The latest events of one kind, each in an extension record. */
class EventLog<Event extends LoggedEvent> {
  readonly #kind: string;
  readonly #maxLength: number;

  constructor(name: string, maxLength: number) {
    this.#kind = MONITORING_KIND_PREFIX + name;
    this.#maxLength = maxLength;
  }

  /** Newest first. */
  list(view: RecordView): Event[] {
    return view
      .find("extensionRecordsByKind", this.#kind)
      .map(({ value }): Event => JSON.parse(value))
      .sort((a, b) => b.at - a.at || compareIds(b.id, a.id));
  }

  /** Replaces the events that have the same ids, and deletes the oldest ones beyond the maximum length. */
  add(changeSet: ChangeSet, events: readonly Event[]): void {
    if (events.length === 0) return;
    for (const event of events.slice(-this.#maxLength))
      changeSet.put("extensionRecords", {
        id: this.#toRecordId(event),
        kind: this.#kind,
        value: JSON.stringify(event),
      });
    this.delete(changeSet, this.list(changeSet).slice(this.#maxLength));
  }

  delete(changeSet: ChangeSet, events: readonly Event[]): void {
    for (const id of events.map((event) => this.#toRecordId(event)))
      if (changeSet.get("extensionRecords", id)) changeSet.delete("extensionRecords", id);
  }

  #toRecordId({ id }: Event): string {
    return `${this.#kind}/${id}`;
  }
}

export interface LostNode extends LoggedEvent, Pick<NodeRecord, "host" | "pid" | "handlers" | "startedAt"> {
  /** The number of running fires that were recovered from it. */
  readonly runs: number;
}

export const lostNodes = new EventLog<LostNode>("lost-nodes", 20);

/** The latest attempt to deliver one notification to one destination. */
export interface DeliveryEvent extends LoggedEvent {
  readonly destination: string;
  readonly event: string;
  readonly subject: string;
  readonly error: string | undefined;
}

// The logs are separate, so that many sent notifications cannot displace a failed one.
const sentDeliveries = new EventLog<DeliveryEvent>("sent-notifications", 200);
const failedDeliveries = new EventLog<DeliveryEvent>("failed-notifications", 200);

export function recordDeliveries(changeSet: ChangeSet, deliveries: readonly DeliveryEvent[]): void {
  const { sent = [], failed = [] } = Object.groupBy(deliveries, ({ error }) =>
    error === undefined ? "sent" : "failed",
  );
  failedDeliveries.delete(changeSet, sent);
  failedDeliveries.add(changeSet, failed);
  sentDeliveries.add(changeSet, sent);
}

/** Newest first. */
export function listDeliveries(view: RecordView): DeliveryEvent[] {
  return [...failedDeliveries.list(view), ...sentDeliveries.list(view)].sort((a, b) => b.at - a.at);
}
