import { useEffect, useRef, useState } from "preact/hooks";
import type { CitrineError } from "../../../common/errors.ts";
import { callApi, hasToken, setToken } from "../api.ts";
import { refreshAll } from "../polling.ts";

export function SignIn() {
  const input = useRef<HTMLInputElement>(null);
  const attemptCount = useRef(0);
  const [message, setMessage] = useState(hasToken() ? "The token is invalid." : undefined);
  useEffect(() => input.current?.focus(), []);
  const handleSubmit = (event: SubmitEvent): void => {
    event.preventDefault();
    setToken(input.current?.value);
    const suffix = ++attemptCount.current > 1 ? ` (Attempt ${attemptCount.current}.)` : "";
    callApi("GET /api/status").then(refreshAll, (error: CitrineError) => {
      setMessage((error.code === "UNAUTHORIZED" ? "The token is invalid." : error.message) + suffix);
      input.current?.select();
    });
  };
  return (
    <main class="sign-in">
      <form class="panel" onSubmit={handleSubmit}>
        <img src="icon.svg" alt="" />
        <h1>Sign in to Citrine</h1>
        <p class="muted">
          The token is the value of <code>CITRINE_TOKEN</code>, or is in <code>dashboard.token</code> in the state
          directory.
        </p>
        <label>
          Token <input ref={input} name="token" type="password" autoComplete="current-password" required />
        </label>
        {message && (
          <p class="error" role="alert">
            {message}
          </p>
        )}
        <button type="submit">Sign in</button>
      </form>
    </main>
  );
}
