import type { Runtime } from "../runtime/runtime.ts";
import { formatDuration } from "../time/zone/duration.ts";
import { MIN_SUSPECT_JUMP_MS } from "../transitions/triggers/advance.ts";
import {
  type ClockJump,
  correctTriggers,
  shiftDelays,
  shiftIntervalTriggers,
  undoIntervalShifts,
} from "../transitions/triggers/clock-correction.ts";
import type { MaintenanceService, PollCycle } from "../worker/services.ts";

/** Smaller changes are ordinary NTP corrections. */
const MIN_JUMP_MS = 2000;
const MAX_TRACKED_JUMPS = 10;
/** A forward jump that has not been undone within this time is taken to be correct. */
const JUMP_CONFIRMATION_MS = 3_600_000;

/** Detects when the store's wall time moves relative to monotonic time, and corrects what a wrong time caused. */
export class ClockJumpDetector implements MaintenanceService {
  readonly #runtime: Runtime;
  readonly #onJump: () => void;
  /** Bounds of wall time minus monotonic time: the store reads its wall time at some point during a poll. */
  #offset: { min: number; max: number } | undefined;
  #offsetsBeforeJumps: number[] = [];
  #uncorrectedJump: ClockJump | undefined;
  #intervalShifts: ReadonlyMap<string, number> = new Map();
  #unconfirmedJump = { jumpMs: 0, confirmedAtMs: 0 };

  constructor(runtime: Runtime, onJump: () => void) {
    this.#runtime = runtime;
    this.#onJump = onJump;
  }

  /** How far the clock has recently jumped forward, which may yet prove to be a mistake. */
  getUnconfirmedJumpMs(): number {
    const { jumpMs, confirmedAtMs } = this.#unconfirmedJump;
    return jumpMs > 0 && this.#runtime.settings.clock.monotonic() < confirmedAtMs ? jumpMs : 0;
  }

  #trackJump(jumpMs: number): void {
    const confirmedAtMs = this.#runtime.settings.clock.monotonic() + JUMP_CONFIRMATION_MS;
    this.#unconfirmedJump = { jumpMs: this.getUnconfirmedJumpMs() + jumpMs, confirmedAtMs };
  }

  /** The clock may have been corrected while no scheduler ran. */
  async start(): Promise<void> {
    const { store, clock } = this.#runtime.settings;
    const requestedAtMs = clock.monotonic();
    const [[latest], { now }] = await Promise.all([
      store.listHistory({ limit: 1 }),
      store.poll(this.#runtime.node, new Set()),
    ]);
    this.#detectJump(now, requestedAtMs, clock.monotonic());
    // Downtime cannot be told from a clock that was set ahead meanwhile.
    if (latest && now - latest.at >= MIN_SUSPECT_JUMP_MS) this.#trackJump(now - latest.at);
    if (latest && latest.at - now >= MIN_SUSPECT_JUMP_MS) {
      this.#uncorrectedJump = { deltaMs: now - latest.at, undoesForwardJump: false };
    }
  }

  runCycle({ now, requestedAtMs, answeredAtMs }: PollCycle): number | Promise<number> {
    this.#detectJump(now, requestedAtMs, answeredAtMs);
    return this.#uncorrectedJump ? this.#applyCorrection(this.#uncorrectedJump).then(() => 0) : Infinity;
  }

  #detectJump(now: number, requestedAtMs: number, answeredAtMs: number): void {
    const previous = this.#offset;
    const offset = { min: now - answeredAtMs, max: now - requestedAtMs };
    this.#offset = offset;
    if (!previous) return;
    const jumpMs = Math.round(Math.max(0, offset.min - previous.max) + Math.min(0, offset.max - previous.min));
    if (Math.abs(jumpMs) < MIN_JUMP_MS) return;
    const { events, settings } = this.#runtime;
    const direction = jumpMs > 0 ? "ahead, or the machine slept," : "back";
    settings.logger.warn({ by: jumpMs }, `The clock jumped ${direction} by ${formatDuration(Math.abs(jumpMs))}`);
    events.emit("clockJumped", { by: jumpMs, now: new Date(now) });
    this.#onJump();
    this.#trackJump(jumpMs);
    if (jumpMs > 0 && this.#intervalShifts.size > 0)
      this.#uncorrectedJump ??= { deltaMs: jumpMs, undoesForwardJump: false };
    if (jumpMs >= MIN_SUSPECT_JUMP_MS) {
      this.#offsetsBeforeJumps = [previous.max, ...this.#offsetsBeforeJumps].slice(0, MAX_TRACKED_JUMPS);
    } else if (jumpMs < 0) {
      const undoesForwardJump = this.#offsetsBeforeJumps.some(
        (earlier) => Math.abs(offset.max - earlier) < MIN_SUSPECT_JUMP_MS,
      );
      this.#uncorrectedJump = { deltaMs: jumpMs + (this.#uncorrectedJump?.deltaMs ?? 0), undoesForwardJump };
    }
  }

  async #applyCorrection(jump: ClockJump): Promise<void> {
    const { config, logger } = this.#runtime.settings;
    const previousShifts = this.#intervalShifts;
    const { triggers, shifts } = await this.#runtime.commit((changeSet) => {
      if (jump.deltaMs > 0) {
        undoIntervalShifts(changeSet, previousShifts, jump.deltaMs);
        return { triggers: 0, shifts: new Map<string, number>() };
      }
      shiftDelays(changeSet, jump.deltaMs);
      const triggers = jump.deltaMs <= -MIN_SUSPECT_JUMP_MS ? correctTriggers(changeSet, jump, config) : 0;
      return { triggers, shifts: shiftIntervalTriggers(changeSet, jump.deltaMs) };
    });
    this.#uncorrectedJump = undefined;
    this.#intervalShifts = shifts;
    if (triggers > 0) logger.warn({ triggers }, "Recomputed triggers that a wrong clock had advanced");
  }
}
