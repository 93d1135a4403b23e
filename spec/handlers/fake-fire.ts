/** Returns a stub `Fire` that collects in `detail` what the handler notes. */
export function createFakeFire(options: unknown, overrides = {}) {
  const controller = new AbortController();
  const fire = {
    id: "nightly@2030-01-01T02:00:00.000Z",
    trigger: { group: "DEFAULT", name: "nightly" },
    job: { group: "ops", name: "backup" },
    scheduledAt: new Date("2030-01-01T02:00:00Z"),
    previousFireTime: undefined,
    cause: "schedule",
    attempt: 1,
    data: undefined,
    options,
    signal: controller.signal,
    abort: (reason: Error) => controller.abort(reason),
    detail: {},
    note: (detail) => Object.assign(fire.detail, detail),
    ...overrides,
  };
  return fire;
}

/** Sets environment variables for each spec of a suite. */
export function useEnvironment(variables: Record<string, string>) {
  beforeEach(() => Object.assign(process.env, variables));
  afterEach(() => {
    for (const name of Object.keys(variables)) delete process.env[name];
  });
}
