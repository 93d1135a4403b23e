import type { Page } from "../../lib/model/info.ts";

/** The maximum `limit` of the HTTP API. */
export const PAGE_SIZE = 5000;

export async function* paginate<T>(
  listPage: (page: { after?: string; limit: number }) => Promise<Page<T>>,
): AsyncGenerator<T[]> {
  let after: string | undefined;
  do {
    const page = await listPage({ after, limit: PAGE_SIZE });
    yield page.items;
    after = page.next;
  } while (after !== undefined);
}
