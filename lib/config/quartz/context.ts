import type { ConfigBuilder, Declaration } from "../builder.ts";
import type { Origin } from "../source.ts";
import type { JobTemplate } from "../yaml/jobs.ts";

/** The job template that replaces each Quartz job class. */
export type ClassMap = ReadonlyMap<string, Declaration<JobTemplate>>;

export interface FileReference {
  readonly file: string;
  readonly referenceOrigin?: Origin;
  /** The content, if the file has already been read. */
  readonly bytes?: Buffer;
}

export interface QuartzContext {
  readonly builder: ConfigBuilder;
  readonly classes: ClassMap;
  /** The time zone of the host that Quartz ran on. */
  readonly timeZone: string;
}
