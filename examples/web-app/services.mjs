// Stubs of the external services, which only print.
export const services = {
  async sendMail({ to, text }) {
    console.log(`Mail to ${to}: ${text}`);
    return { status: to.endsWith(".invalid") ? 422 : 200 };
  },
  indexDocument: async ({ document, text }) => console.log(`Indexed ${document}: ${text}`),
  buildReport: async (tenant) => ({ tenant, builtAt: new Date().toISOString() }),
};
