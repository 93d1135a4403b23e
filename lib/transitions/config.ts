/** The scheduler options that transitions depend on. Durations are in milliseconds. */
export interface TransitionConfig {
  readonly misfireThreshold: number;
  readonly keepRemoved: number;
}
