// PID 1 inherits every orphaned process, and Node reaps only the children that it spawned. So in a container this process
// replaces itself with a shell, which runs the command as its child and reaps the rest.
import { existsSync } from "node:fs";

const SHELL_PATH = "/bin/sh";
/** Carries the variables that a shell would drop because of their names, such as `app.mode`. */
const PACKED_VARIABLE = "CITRINE_INIT_ENV";

/**
 * `wait` reaps any child, and returns early when a trap runs. If the child exits at that same moment, the next `wait` may
 * no longer know it, and returns 127. A background command gets /dev/null as its stdin unless it is redirected.
 */
const INIT_SCRIPT = `
exec 3<&0
"$@" <&3 3<&- &
child=$!
for signal in HUP INT QUIT TERM; do trap "interrupted=1; kill -s $signal $child 2>/dev/null" $signal; done
status=127
while
  interrupted=
  wait $child
  result=$?
  [ $result = 127 ] || status=$result
  [ -n "$interrupted" ]
do :; done
exit $status`;

/** Does not return if this process is PID 1 and the system has a shell. */
export function delegateInitProcess(): void {
  const packed = process.env[PACKED_VARIABLE];
  if (packed !== undefined) {
    delete process.env[PACKED_VARIABLE];
    Object.assign(process.env, JSON.parse(packed));
  }
  if (process.pid !== 1 || !existsSync(SHELL_PATH)) return;
  const nonPosixVariables = Object.entries(process.env).filter(([name]) => !/^[A-Za-z_]\w*$/.test(name));
  const command = [process.execPath, ...process.execArgv, ...process.argv.slice(1)];
  process.execve?.(SHELL_PATH, ["sh", "-c", INIT_SCRIPT, "citrine-init", ...command], {
    ...process.env,
    [PACKED_VARIABLE]: JSON.stringify(Object.fromEntries(nonPosixVariables)),
  });
}
