/**
 * Measures how long each member of a cluster has sent no heartbeat. It counts only the time in which the observer was
 * connected, and uses no wall clock, so neither an outage nor a clock jump makes a live member look dead.
 */
export class FailureDetector {
  #connectedMs = 0;
  #lastHeartbeats = new Map<string, { version: number; observedAtMs: number }>();

  /** How long the observer has been connected without interruption. */
  get connectedMs(): number {
    return this.#connectedMs;
  }

  /** Call when the observer's own connection was interrupted. */
  reset(): void {
    this.#connectedMs = 0;
    this.#lastHeartbeats.clear();
  }

  addConnectedTime(elapsedMs: number): void {
    this.#connectedMs += elapsedMs;
  }

  /** Replaces the set of members. A member's `version` changes with each of its heartbeats. */
  observe(members: Iterable<readonly [id: string, version: number]>): void {
    const previous = this.#lastHeartbeats;
    this.#lastHeartbeats = new Map();
    for (const [id, version] of members) {
      const last = previous.get(id);
      this.#lastHeartbeats.set(id, last?.version === version ? last : { version, observedAtMs: this.#connectedMs });
    }
  }

  /** Returns 0 for an unknown member. */
  getMsSinceHeartbeat(id: string): number {
    return this.#connectedMs - (this.#lastHeartbeats.get(id)?.observedAtMs ?? this.#connectedMs);
  }
}
