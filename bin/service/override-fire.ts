import type { Fire } from "../../lib/model/fire.ts";

/** Returns a view of `fire` in which `overrides` replace its own members. */
export const overrideFire = (fire: Fire, overrides: Partial<Pick<Fire, "options" | "data">>): Fire =>
  new Proxy(fire, { get: (_, key) => Reflect.get(Object.hasOwn(overrides, key) ? overrides : fire, key) });
