// biome-ignore-all lint/suspicious/noTemplateCurlyInString: secret references use this syntax
import { expect } from "chai";
import { resolveDestination } from "../../lib/notifications/delivery.ts";
import { Secrets } from "../../lib/secrets/secrets.ts";

describe("a password reference in an SMTP URL", () => {
  it("may resolve to any characters", () => {
    const destination = { mail: { to: "ops@example.com", smtp: "smtp://ops:${PASSWORD}@mail.invalid:587" } };
    const { smtp } = resolveDestination(destination, new Secrets({ PASSWORD: "a/b#c@d 100%" })).mail;
    expect([smtp.host, decodeURIComponent(smtp.password)]).to.deep.equal(["mail.invalid:587", "a/b#c@d 100%"]);
  });
});
