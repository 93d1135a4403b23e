// The job definitions. They are stored, so the web server needs only their names.
export const jobs = [
  {
    name: "mail",
    handler: "sendMail",
    timeout: "30s",
    retry: { attempts: 4, delay: "10s", jitter: 0.2 },
    concurrency: { max: 2, by: "tenant", name: "tenant" },
    rateLimit: { max: 10, per: "1s" },
  },
  // A tenant's mails and reports share the limit named "tenant".
  { name: "report", handler: "buildReport", timeout: "1m", concurrency: { max: 2, by: "tenant", name: "tenant" } },
  { name: "index", handler: "indexDocument", timeout: "1m", retry: 2 },
];
