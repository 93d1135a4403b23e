// The records of dependencies, joins and steps.
import type { JsonText } from "./json.ts";

/** Present on the fires that take part in a workflow. */
export interface WorkflowState {
  /** The number of its `DependencyRecord`s. */
  readonly dependencyCount?: number;
  /** How many of those refer to a fire that is pending or running. */
  readonly unresolvedCount?: number;
  /** Absent for `cancel`. */
  readonly onDependencyFailure?: "run";
  readonly hasDependants?: true;
  readonly hasSteps?: true;
}

/** W3C `traceparent` values, which link the spans of a fire across processes. */
export interface TraceLinks {
  readonly producer?: string;
  readonly lastAttempt?: string;
}

/** An edge of the dependency graph. `id` is the dependant's id and the edge's index in `dependsOn`. */
export interface DependencyRecord {
  readonly id: string;
  readonly dependant: string;
  readonly upstream: string;
}

/** The outcome of a finished fire, retained for as long as a `DependencyRecord` refers to it. */
export interface UpstreamResultRecord {
  readonly id: string;
  readonly state: "succeeded" | "failed" | "cancelled";
  readonly result?: JsonText;
  readonly traceParent?: string;
}

/** One entry of a job's `after`. */
export interface JoinRecord {
  readonly id: string;
  readonly job: string;
  readonly upstream: string;
  /** The latest success of `upstream` since `job` last fired in this way. */
  readonly success?: UpstreamResultRecord;
}

/** A finished `runStep`, or a started `sleepStep`. */
export interface StepRecord {
  readonly id: string;
  readonly fire: string;
  readonly name: string;
  readonly result?: JsonText;
  /** Only for a sleep. */
  readonly wakeAt?: number;
}
